//! A ResNet of any depth, from the weights of a `timm` or torchvision model.

use anyhow::{Context, Result, ensure};
use safetensors::{Dtype, SafeTensors};
use wavelane_dnn::{
    Activation, Buffer, Convolution, Dnn, Epilogue, Layout, Normalization, Pooling, View,
};

struct Tensor {
    values: Buffer<f32>,
    layout: Layout<4>,
}

impl Tensor {
    fn zeros(dnn: &Dnn, shape: [usize; 4]) -> Result<Self> {
        let layout = Layout::row_major(shape);
        Ok(Self { values: dnn.stream().zeros(layout.len())?, layout })
    }

    fn view(&self) -> Result<View<'_, f32, 4>> {
        Ok(self.values.view(self.layout)?)
    }

    fn pooled(&self, dnn: &Dnn, pooling: Pooling) -> Result<Self> {
        let mut y = Self::zeros(dnn, pooling.output_shape(self.layout.shape)?)?;
        dnn.pool(&pooling, self.view()?, y.values.view_mut(y.layout)?)?;
        Ok(y)
    }
}

struct Weights<'a> {
    dnn: &'a Dnn,
    file: SafeTensors<'a>,
}

impl Weights<'_> {
    fn has(&self, name: &str) -> bool {
        self.file.tensor(&format!("{name}.weight")).is_ok()
    }

    fn tensor(&self, name: &str) -> Result<Tensor> {
        let stored = self.file.tensor(name).with_context(|| format!("a ResNet has {name}"))?;
        ensure!(stored.dtype() == Dtype::F32, "{name} is {}, and not F32", stored.dtype());
        let values = Vec::from_iter(
            stored.data().as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)),
        );
        let shape = std::array::from_fn(|axis| stored.shape().get(axis).copied().unwrap_or(1));
        Ok(Tensor { values: self.dnn.stream().upload(&values)?, layout: shape.into() })
    }

    fn unit(&self, convolution: &str, normalization: &str, stride: usize) -> Result<Unit> {
        let filters = self.tensor(&format!("{convolution}.weight"))?;
        let [scale, shift, mean, variance] = ["weight", "bias", "running_mean", "running_var"]
            .map(|part| self.tensor(&format!("{normalization}.{part}")));
        let convolution =
            Convolution::new().stride([stride; 2]).padding([filters.layout.shape[2] / 2; 2]);
        Ok(Unit { convolution, filters, statistics: [scale?, shift?, mean?, variance?] })
    }

    fn block(&self, name: &str, stride: usize) -> Result<Block> {
        // A bottleneck has three convolutions, and strides in its second.
        let (length, striding) = if self.has(&format!("{name}.conv3")) { (3, 2) } else { (2, 1) };
        let unit = |i| {
            self.unit(
                &format!("{name}.conv{i}"),
                &format!("{name}.bn{i}"),
                if i == striding { stride } else { 1 },
            )
        };
        let [convolution, normalization] = [0, 1].map(|i| format!("{name}.downsample.{i}"));
        let shortcut =
            self.has(&convolution).then(|| self.unit(&convolution, &normalization, stride));
        Ok(Block {
            path: (1..length).map(unit).collect::<Result<_>>()?,
            last: unit(length)?,
            shortcut: shortcut.transpose()?,
        })
    }
}

/// A convolution and its batch normalisation.
struct Unit {
    convolution: Convolution,
    filters: Tensor,
    statistics: [Tensor; 4],
}

impl Unit {
    /// All of it is one kernel.
    fn apply(
        &self,
        dnn: &Dnn,
        x: &Tensor,
        residual: Option<&Tensor>,
        activation: Activation,
    ) -> Result<Tensor> {
        let [scale, shift, mean, variance] =
            self.statistics.each_ref().map(|vector| vector.values.as_slice());
        let normalization = Normalization { scale, shift, mean, variance, epsilon: 1e-5 };
        let mut epilogue = Epilogue::new().normalization(normalization).activation(activation);
        if let Some(residual) = residual {
            epilogue = epilogue.residual(residual.view()?);
        }
        let mut y = Tensor::zeros(
            dnn,
            self.convolution.output_shape(x.layout.shape, self.filters.layout.shape)?,
        )?;
        dnn.forward_ex(
            &self.convolution,
            x.view()?,
            self.filters.view()?,
            y.values.view_mut(y.layout)?,
            epilogue,
        )?;
        Ok(y)
    }
}

struct Block {
    path: Vec<Unit>,
    last: Unit,
    shortcut: Option<Unit>,
}

impl Block {
    fn apply(&self, dnn: &Dnn, x: &Tensor) -> Result<Tensor> {
        let mut inner = None;
        for unit in &self.path {
            inner = Some(unit.apply(dnn, inner.as_ref().unwrap_or(x), None, Activation::Relu)?);
        }
        let shortcut = self
            .shortcut
            .as_ref()
            .map(|unit| unit.apply(dnn, x, None, Activation::Identity))
            .transpose()?;
        self.last.apply(
            dnn,
            inner.as_ref().unwrap_or(x),
            Some(shortcut.as_ref().unwrap_or(x)),
            Activation::Relu,
        )
    }
}

pub struct ResNet {
    stem: Unit,
    blocks: Vec<Block>,
    classes: Tensor,
    bias: Tensor,
}

impl ResNet {
    pub fn load(dnn: &Dnn, safetensors: &[u8]) -> Result<Self> {
        let weights = Weights { dnn, file: SafeTensors::deserialize(safetensors)? };
        let mut blocks = Vec::new();
        for stage in 1..=4 {
            let names = (0..).map(|index| (index, format!("layer{stage}.{index}")));
            for (index, name) in names.take_while(|(_, name)| weights.has(&format!("{name}.conv1")))
            {
                blocks.push(weights.block(&name, if stage > 1 && index == 0 { 2 } else { 1 })?);
            }
        }
        let (classes, bias) = (weights.tensor("fc.weight")?, weights.tensor("fc.bias")?);
        Ok(Self { stem: weights.unit("conv1", "bn1", 2)?, blocks, classes, bias })
    }

    /// One logit for each class, for a square image whose colours are planes.
    pub fn logits(&self, dnn: &Dnn, pixels: &[f32], side: usize) -> Result<Buffer<f32>> {
        let image =
            Tensor { values: dnn.stream().upload(pixels)?, layout: [1, 3, side, side].into() };
        let stem = self.stem.apply(dnn, &image, None, Activation::Relu)?;
        let mut x = stem.pooled(dnn, Pooling::max([3, 3]).stride([2, 2]).padding([1, 1]))?;
        for block in &self.blocks {
            x = block.apply(dnn, &x)?;
        }
        let features = x.pooled(dnn, Pooling::average(&x.layout.shape[2..]))?;

        let mut logits = Tensor::zeros(dnn, [1, self.classes.layout.shape[0], 1, 1])?;
        let (y, epilogue) =
            (logits.values.view_mut(logits.layout)?, Epilogue::new().bias(&self.bias.values));
        dnn.forward_ex(&Convolution::new(), features.view()?, self.classes.view()?, y, epilogue)?;
        Ok(logits.values)
    }
}

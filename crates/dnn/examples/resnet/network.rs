//! A ResNet of any depth, from the weights of a `timm` or torchvision model.

use std::cell::RefCell;

use anyhow::{Context, Result, ensure};
use safetensors::{Dtype, SafeTensors};
use wavelane_dnn::{
    Activation, Buffer, Convolution, Dnn, Element, Epilogue, Float, Layout, Normalization, Operand,
    Pooling, View, ViewMut,
};

/// An order in memory, such as [`Layout::channels_last`].
pub type Order = fn([usize; 4]) -> Layout<4>;

pub trait Number: Float + Operand<Output = Self> {}

impl<T: Float + Operand<Output = T>> Number for T {}

struct Tensor<T> {
    values: Buffer<T>,
    layout: Layout<4>,
}

impl<T: Number> Tensor<T> {
    fn view(&self) -> Result<View<'_, T, 4>> {
        Ok(self.values.view(self.layout)?)
    }

    fn view_mut(&mut self) -> Result<ViewMut<'_, T, 4>> {
        Ok(self.values.view_mut(self.layout)?)
    }
}

/// Where activations live. They reuse each other's buffers, so only the first pass allocates.
struct Room<T> {
    dnn: Dnn,
    order: Order,
    spare: RefCell<Vec<Buffer<T>>>,
}

impl<T: Number> Room<T> {
    fn take(&self, shape: [usize; 4]) -> Result<Tensor<T>> {
        let (layout, mut spare) = ((self.order)(shape), self.spare.borrow_mut());
        let fitting = (0..spare.len()).filter(|&index| spare[index].len() >= layout.len());
        let values = match fitting.min_by_key(|&index| spare[index].len()) {
            Some(index) => spare.swap_remove(index),
            None => self.dnn.stream().zeros(layout.len())?,
        };
        Ok(Tensor { values, layout })
    }

    fn give_back(&self, tensors: impl IntoIterator<Item = Tensor<T>>) {
        self.spare.borrow_mut().extend(tensors.into_iter().map(|tensor| tensor.values));
    }

    fn pooled(&self, x: Tensor<T>, pooling: Pooling) -> Result<Tensor<T>> {
        let mut y = self.take(pooling.output_shape(x.layout.shape)?)?;
        self.dnn.pool(&pooling, x.view()?, y.view_mut()?)?;
        self.give_back([x]);
        Ok(y)
    }
}

struct Weights<'a> {
    dnn: &'a Dnn,
    order: Order,
    file: SafeTensors<'a>,
}

impl Weights<'_> {
    fn has(&self, name: &str) -> bool {
        self.file.tensor(&format!("{name}.weight")).is_ok()
    }

    fn tensor<T: Element>(&self, name: &str) -> Result<Tensor<T>> {
        let stored = self.file.tensor(name).with_context(|| format!("a ResNet has {name}"))?;
        ensure!(stored.dtype() == Dtype::F32, "{name} is {}, and not F32", stored.dtype());
        let shape = std::array::from_fn(|axis| stored.shape().get(axis).copied().unwrap_or(1));
        let layout = (self.order)(shape);
        let mut values = vec![T::from_f64(0.0); layout.len()];
        for (index, &bytes) in layout.indices().zip(stored.data().as_chunks().0) {
            values[layout.position(index)] = T::from_f64(f32::from_le_bytes(bytes).into());
        }
        Ok(Tensor { values: self.dnn.stream().upload(&values)?, layout })
    }

    fn unit<T: Number>(
        &self,
        convolution: &str,
        normalization: &str,
        stride: usize,
    ) -> Result<Unit<T>> {
        let filters = self.tensor(&format!("{convolution}.weight"))?;
        let [scale, shift, mean, variance] = ["weight", "bias", "running_mean", "running_var"]
            .map(|part| self.tensor(&format!("{normalization}.{part}")));
        let convolution =
            Convolution::new().stride([stride; 2]).padding([filters.layout.shape[2] / 2; 2]);
        Ok(Unit { convolution, filters, statistics: [scale?, shift?, mean?, variance?] })
    }

    fn block<T: Number>(&self, name: &str, stride: usize) -> Result<Block<T>> {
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
struct Unit<T: Number> {
    convolution: Convolution,
    filters: Tensor<T>,
    statistics: [Tensor<T::Compute>; 4],
}

impl<T: Number> Unit<T> {
    /// All of it is one kernel.
    fn apply(
        &self,
        room: &Room<T>,
        x: View<'_, T, 4>,
        residual: Option<&Tensor<T>>,
        activation: Activation,
    ) -> Result<Tensor<T>> {
        let [scale, shift, mean, variance] =
            self.statistics.each_ref().map(|vector| vector.values.as_slice());
        let normalization = Normalization { scale, shift, mean, variance, epsilon: 1e-5 };
        let mut epilogue = Epilogue::new().normalization(normalization).activation(activation);
        if let Some(residual) = residual {
            epilogue = epilogue.residual(residual.view()?);
        }
        let (convolution, w) = (&self.convolution, self.filters.view()?);
        let mut y = room.take(convolution.output_shape(x.shape(), w.shape())?)?;
        room.dnn.forward_ex(convolution, x, w, y.view_mut()?, epilogue)?;
        Ok(y)
    }
}

struct Block<T: Number> {
    path: Vec<Unit<T>>,
    last: Unit<T>,
    shortcut: Option<Unit<T>>,
}

impl<T: Number> Block<T> {
    fn apply(&self, room: &Room<T>, x: Tensor<T>) -> Result<Tensor<T>> {
        let mut inner = None;
        for unit in &self.path {
            let next =
                unit.apply(room, inner.as_ref().unwrap_or(&x).view()?, None, Activation::Relu)?;
            room.give_back(inner.replace(next));
        }
        let project = |unit: &Unit<T>| unit.apply(room, x.view()?, None, Activation::Identity);
        let shortcut = self.shortcut.as_ref().map(project).transpose()?;
        let [input, residual] = [&inner, &shortcut].map(|tensor| tensor.as_ref().unwrap_or(&x));
        let y = self.last.apply(room, input.view()?, Some(residual), Activation::Relu)?;
        room.give_back([Some(x), inner, shortcut].into_iter().flatten());
        Ok(y)
    }
}

pub struct ResNet<T: Number> {
    room: Room<T>,
    stem: Unit<T>,
    blocks: Vec<Block<T>>,
    classes: Tensor<T>,
    bias: Tensor<T>,
}

impl<T: Number> ResNet<T> {
    /// The filters and the activations get this order.
    pub fn load(dnn: &Dnn, safetensors: &[u8], order: Order) -> Result<Self> {
        let weights = Weights { dnn, order, file: SafeTensors::deserialize(safetensors)? };
        let mut blocks = Vec::new();
        for stage in 1..=4 {
            let names = (0..).map(|index| (index, format!("layer{stage}.{index}")));
            for (index, name) in names.take_while(|(_, name)| weights.has(&format!("{name}.conv1")))
            {
                blocks.push(weights.block(&name, if stage > 1 && index == 0 { 2 } else { 1 })?);
            }
        }
        let room = Room { dnn: dnn.with_policy(dnn.policy()), order, spare: RefCell::default() };
        let (classes, bias) = (weights.tensor("fc.weight")?, weights.tensor("fc.bias")?);
        Ok(Self { room, stem: weights.unit("conv1", "bn1", 2)?, blocks, classes, bias })
    }

    pub fn classes(&self) -> usize {
        self.classes.layout.shape[0]
    }

    /// Writes a logit for each class of each image.
    pub fn classify(&self, images: View<'_, T, 4>, logits: &mut Buffer<T>) -> Result<()> {
        let room = &self.room;
        let stem = self.stem.apply(room, images, None, Activation::Relu)?;
        let mut x = room.pooled(stem, Pooling::max([3, 3]).stride([2, 2]).padding([1, 1]))?;
        for block in &self.blocks {
            x = block.apply(room, x)?;
        }
        let whole_image = Pooling::average(&x.layout.shape[2..]);
        let features = room.pooled(x, whole_image)?;

        let y = logits.view_mut([images.shape()[0], self.classes(), 1, 1])?;
        let (x, w) = (features.view()?, self.classes.view()?);
        room.dnn.forward_ex(
            &Convolution::new(),
            x,
            w,
            y,
            Epilogue::new().bias(&self.bias.values),
        )?;
        room.give_back([features]);
        Ok(())
    }
}

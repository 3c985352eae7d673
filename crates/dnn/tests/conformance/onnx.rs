//! The single-node cases that come with the `onnx` Python package, version 1.22.0.

use std::collections::HashMap;
use std::path::Path;

use prost::Message;
use wavelane_dnn::{
    Buffer, Convolution, Dnn, Epilogue, Normalization, Pooling, ResponseNormalization, Result,
    RunningStatistics, Softmax,
};

const OPERATORS: [&str; 7] =
    ["Conv", "ConvTranspose", "MaxPool", "AveragePool", "LRN", "BatchNormalization", "Softmax"];

// The fields of ONNX's messages that the cases use.
#[derive(Message)]
struct Model {
    #[prost(message, required, tag = 7)]
    graph: Graph,
}

#[derive(Message)]
struct Graph {
    #[prost(message, repeated, tag = 1)]
    nodes: Vec<Node>,
    #[prost(message, repeated, tag = 5)]
    initializers: Vec<Tensor>,
}

#[derive(Message)]
pub struct Node {
    #[prost(string, repeated, tag = 1)]
    inputs: Vec<String>,
    #[prost(string, tag = 4)]
    pub operator: String,
    #[prost(message, repeated, tag = 5)]
    attributes: Vec<Attribute>,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(float, tag = 2)]
    float: f32,
    #[prost(int64, tag = 3)]
    integer: i64,
    #[prost(string, tag = 4)]
    pub text: String,
    #[prost(int64, repeated, tag = 8)]
    pub integers: Vec<i64>,
}

#[derive(Message, Clone)]
pub struct Tensor {
    #[prost(int64, repeated, tag = 1)]
    pub shape: Vec<i64>,
    #[prost(int32, tag = 2)]
    pub data_type: i32,
    #[prost(int32, repeated, tag = 5)]
    pub narrow_values: Vec<i32>,
    #[prost(string, tag = 8)]
    name: String,
    #[prost(bytes = "vec", tag = 9)]
    pub bytes: Vec<u8>,
}

impl Tensor {
    fn shape<const N: usize>(&self) -> [usize; N] {
        std::array::from_fn(|axis| self.shape.get(axis).map_or(1, |&extent| extent as usize))
    }

    fn values(&self) -> Vec<f32> {
        const INT64: i32 = 7;
        if self.data_type == INT64 {
            return self
                .bytes
                .as_chunks()
                .0
                .iter()
                .map(|&bytes| i64::from_le_bytes(bytes) as f32)
                .collect();
        }
        self.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
    }
}

pub struct Case {
    pub node: Node,
    /// One that is left out has no type.
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
}

impl Case {
    fn read(folder: &Path, operators: &[&str]) -> Option<Self> {
        let Graph { mut nodes, initializers } =
            Model::decode(&*std::fs::read(folder.join("model.onnx")).ok()?).ok()?.graph;
        let node =
            nodes.pop().filter(|node| nodes.is_empty() && operators.contains(&&*node.operator))?;
        let files = |kind: &'static str| {
            let bytes = (0..).map_while(move |index| {
                std::fs::read(folder.join(format!("test_data_set_0/{kind}_{index}.pb"))).ok()
            });
            bytes.map(|bytes| Tensor::decode(&*bytes).unwrap())
        };
        let (stored, mut given) = (
            HashMap::<_, _>::from_iter(initializers.iter().map(|tensor| (&tensor.name, tensor))),
            files("input"),
        );
        let inputs = node
            .inputs
            .iter()
            .map(|name| match stored.get(name) {
                _ if name.is_empty() => Tensor::default(),
                Some(&tensor) => tensor.clone(),
                None => given.next().unwrap(),
            })
            .collect();
        Some(Self { node, inputs, outputs: files("output").collect() })
    }

    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.node.attributes.iter().find(|attribute| attribute.name == name)
    }

    pub fn integer(&self, name: &str, default: i64) -> i64 {
        self.attribute(name).map_or(default, |attribute| attribute.integer)
    }

    pub fn float(&self, name: &str, default: f64) -> f64 {
        self.attribute(name).map_or(default, |attribute| attribute.float.into())
    }

    fn sizes(&self, name: &str, count: usize, default: usize) -> Vec<usize> {
        let given = self
            .attribute(name)
            .map(|attribute| attribute.integers.iter().map(|&size| size as usize).collect());
        given.unwrap_or(vec![default; count])
    }

    /// `needed` is the padding of each axis that would give the output's shape.
    fn padding(
        &self,
        needed: impl Iterator<Item = usize>,
        axes: usize,
    ) -> (Vec<usize>, Vec<usize>) {
        match self.attribute("auto_pad").map(|attribute| &*attribute.text) {
            Some("SAME_UPPER") => needed.map(|total| (total / 2, total.div_ceil(2))).unzip(),
            Some("SAME_LOWER") => needed.map(|total| (total.div_ceil(2), total / 2)).unzip(),
            _ => {
                let mut before = self.sizes("pads", 2 * axes, 0);
                let after = before.split_off(axes);
                (before, after)
            }
        }
    }

    fn slide<const N: usize>(
        &self,
        dnn: &Dnn,
        inputs: &[Buffer<f32>],
        y: &mut Buffer<f32>,
    ) -> Result<Vec<Vec<f32>>> {
        let (operator, axes, x_shape, y_shape) = (
            &*self.node.operator,
            N - 2,
            self.inputs[0].shape::<N>(),
            self.outputs[0].shape::<N>(),
        );
        let filter = self.inputs.get(1).map(Tensor::shape::<N>);
        let window = filter
            .map_or_else(|| self.sizes("kernel_shape", axes, 1), |filter| filter[2..].to_vec());
        let (stride, dilation) = (self.sizes("strides", axes, 1), self.sizes("dilations", axes, 1));
        let (narrow, wide) =
            if operator == "ConvTranspose" { (x_shape, y_shape) } else { (y_shape, x_shape) };
        let spread = |axis: usize| {
            (narrow[2 + axis] - 1) * stride[axis] + (window[axis] - 1) * dilation[axis] + 1
        };
        let (before, after) =
            self.padding((0..axes).map(|axis| spread(axis).saturating_sub(wide[2 + axis])), axes);
        let (x, y) = (inputs[0].view(x_shape)?, y.view_mut(y_shape)?);

        if let Some(filter) = filter {
            let groups = self.integer("group", 1) as usize;
            let mut convolution = Convolution::new()
                .stride(&stride)
                .dilation(&dilation)
                .asymmetric_padding(before, after)
                .groups(groups);
            if operator == "ConvTranspose" {
                let asked_for = self
                    .attribute("output_shape")
                    .map(|_| (0..axes).map(|axis| wide[2 + axis] - spread(axis)).collect());
                convolution = convolution
                    .transposed()
                    .output_padding(asked_for.unwrap_or(self.sizes("output_padding", axes, 0)));
            }
            let epilogue = inputs.get(2).map_or(Epilogue::new(), |bias| Epilogue::new().bias(bias));
            return dnn
                .forward_ex(&convolution, x, inputs[1].view(filter)?, y, epilogue)
                .map(|()| Vec::new());
        }

        let pooling = match operator {
            "MaxPool" => Pooling::max(window),
            _ if self.integer("count_include_pad", 0) == 1 => Pooling::padded_average(window),
            _ => Pooling::average(window),
        };
        let pooling = pooling.stride(&stride).dilation(&dilation).asymmetric_padding(before, after);
        let pooling = if self.integer("ceil_mode", 0) == 1 { pooling.ceil_mode() } else { pooling };
        if self.outputs.len() == 1 {
            return dnn.pool(&pooling, x, y).map(|()| Vec::new());
        }
        let mut indices = dnn.stream().zeros(y_shape.iter().product())?;
        dnn.pool_with_indices(&pooling, x, y, indices.view_mut(y_shape)?)?;
        let (is_column_major, [rows, columns]) = (
            self.integer("storage_order", 0) == 1,
            [x_shape[N - 2], x_shape[N - 1]].map(|size| size as u32),
        );
        let renumbered = |index: u32| {
            if is_column_major { index % columns * rows + index / columns } else { index }
        };
        Ok(vec![
            dnn.stream()
                .download(&indices)?
                .into_iter()
                .map(|index| renumbered(index) as f32)
                .collect(),
        ])
    }

    fn normalize(
        &self,
        dnn: &Dnn,
        inputs: &mut [Buffer<f32>],
        y: &mut Buffer<f32>,
    ) -> Result<Vec<Vec<f32>>> {
        let ([x, scale, shift, mean, variance], shape) =
            (inputs.first_chunk_mut().unwrap(), self.inputs[0].shape::<5>());
        let (stream, x, is_training) =
            (dnn.stream(), x.view(shape)?, self.integer("training_mode", 0) == 1);
        let mut of_batch = [stream.zeros(shape[1])?, stream.zeros(shape[1])?];
        if let (true, [batch_mean, batch_variance]) = (is_training, &mut of_batch) {
            let running = RunningStatistics::new(
                &mut *mean,
                &mut *variance,
                1.0 - self.float("momentum", 0.9),
            );
            dnn.batch_statistics(x, batch_mean, batch_variance, Some(running.biased()))?;
        }
        let running = vec![stream.download(&*mean)?, stream.download(&*variance)?];
        let [mean, variance] = if is_training { of_batch.each_ref() } else { [&*mean, &*variance] }
            .map(Buffer::as_slice);
        let (scale, shift, epsilon) =
            (scale.as_slice(), shift.as_slice(), self.float("epsilon", 1e-5));
        dnn.batch_norm(
            Normalization { scale, shift, mean, variance, epsilon },
            x,
            y.view_mut(shape)?,
        )?;
        Ok(running)
    }

    fn run(&self, dnn: &Dnn) -> Result<Vec<Vec<f32>>> {
        let (stream, rank, shape) =
            (dnn.stream(), self.inputs[0].shape.len(), self.inputs[0].shape::<5>());
        let mut inputs = self
            .inputs
            .iter()
            .map(|tensor| stream.upload(&tensor.values()))
            .collect::<Result<Vec<_>, _>>()?;
        let mut y = stream.zeros(self.outputs[0].values().len())?;
        let others = match (&*self.node.operator, rank) {
            ("BatchNormalization", _) => self.normalize(dnn, &mut inputs, &mut y),
            ("Softmax", _) => {
                let softmax =
                    Softmax::along(self.integer("axis", -1).rem_euclid(rank as i64) as usize);
                dnn.softmax(softmax, inputs[0].view(shape)?, y.view_mut(shape)?)
                    .map(|()| Vec::new())
            }
            ("LRN", _) => {
                let lrn = ResponseNormalization::across_channels(self.integer("size", 0) as usize);
                let lrn = lrn
                    .alpha(self.float("alpha", 1e-4))
                    .beta(self.float("beta", 0.75))
                    .bias(self.float("bias", 1.0));
                dnn.lrn(&lrn, inputs[0].view(shape)?, y.view_mut(shape)?).map(|()| Vec::new())
            }
            (_, 3) => self.slide::<3>(dnn, &inputs, &mut y),
            (_, 4) => self.slide::<4>(dnn, &inputs, &mut y),
            _ => self.slide::<5>(dnn, &inputs, &mut y),
        }?;
        Ok([stream.download(&y)?].into_iter().chain(others).collect())
    }
}

/// The cases of these operators in some sets, by name.
pub fn cases(sets: &[&str], operators: &[&str]) -> Option<Vec<(String, Case)>> {
    let Some(root) = std::env::var_os("WAVELANE_TEST_ONNX") else {
        testkit::skip("WAVELANE_TEST_ONNX is not set");
        return None;
    };
    let folders =
        sets.iter().flat_map(|set| std::fs::read_dir(Path::new(&root).join(set)).unwrap());
    let named = folders.map(|entry| entry.unwrap().path()).filter_map(|path| {
        Some((path.file_name()?.to_str()?.to_owned(), Case::read(&path, operators)?))
    });
    Some(named.filter(|(name, _)| !name.contains("_expanded")).collect())
}

#[test]
fn every_case_but_the_one_in_bytes_passes() {
    let Some(mut cases) = cases(&["node", "pytorch-converted"], &OPERATORS) else { return };
    assert_eq!(cases.len(), 118);
    cases.retain(|(name, _)| name != "test_maxpool_2d_uint8");

    for stream in testkit::streams().iter().take(2) {
        let dnn = Dnn::with_options(stream, testkit::options()).unwrap();
        for (name, case) in &cases {
            let found = case.run(&dnn).unwrap_or_else(|error| panic!("{name}: {error}"));
            assert!(found.len() >= case.outputs.len());
            for (expected, found) in case.outputs.iter().map(Tensor::values).zip(found) {
                // The tolerances of ONNX's own runner.
                let is_close = |(expected, found): (&f32, &f32)| {
                    (expected - found).abs() <= 1e-7 + 1e-3 * expected.abs()
                };
                let wrong = expected.iter().zip(&found).find(|&pair| !is_close(pair));
                assert_eq!(
                    (wrong, expected.len()),
                    (None, found.len()),
                    "{name} on {}",
                    stream.device()
                );
            }
        }
    }
}

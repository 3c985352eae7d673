//! A small classifier: convolution, batch normalisation, ReLU, max pooling, and a linear layer.

use wavelane_dnn::{
    Activation, Blend, Buffer, Convolution, Dnn, Epilogue, Normalization, NormalizationGradients,
    Pooling, Real, Result, Softmax, Statistics,
};

pub const SIDE: usize = 8;
pub const CLASSES: usize = 4;
const CHANNELS: usize = 6;
const FILTERS: [usize; 4] = [CHANNELS, 1, 3, 3];
/// The linear layer is a convolution as large as its input.
const CLASSIFIER: [usize; 4] = [CLASSES, CHANNELS, SIDE / 2, SIDE / 2];

/// Filters, scale, shift, classifier and bias; or the gradient of each.
pub type Parameters<T> = [Buffer<T>; 5];

/// Noisy pictures of a line that runs in one of four directions.
pub struct Batch<T> {
    images: Buffer<T>,
    labels: Vec<usize>,
}

impl<T: Real> Batch<T> {
    pub fn random(dnn: &Dnn, size: usize, rng: &mut fastrand::Rng) -> Result<Self> {
        let (labels, mut pixels) =
            (Vec::from_iter((0..size).map(|_| rng.usize(..CLASSES))), Vec::new());
        for &label in &labels {
            let (centre, [down, across]) =
                ([rng.i32(2..6), rng.i32(2..6)], [[0, 1], [1, 0], [1, 1], [1, -1]][label]);
            for (row, column) in
                (0..SIDE as i32).flat_map(|row| (0..SIDE as i32).map(move |column| (row, column)))
            {
                let is_on_line = (row - centre[0]) * across == (column - centre[1]) * down;
                pixels.push(T::from_f64(f64::from(is_on_line) + 0.6 * (rng.f64() - 0.5)));
            }
        }
        Ok(Self { images: dnn.stream().upload(&pixels)?, labels })
    }
}

pub fn initial<T: Real>(dnn: &Dnn, rng: &mut fastrand::Rng) -> Result<Parameters<T>> {
    let mut around = |centre: f64, count: usize| {
        dnn.stream().upload(&Vec::from_iter(
            (0..count).map(|_| T::from_f64(centre + 0.2 * (rng.f64() - 0.5))),
        ))
    };
    let [filters, classifier] = [FILTERS, CLASSIFIER].map(|shape| shape.iter().product());
    Ok([
        around(0.0, filters)?,
        around(1.0, CHANNELS)?,
        around(0.0, CHANNELS)?,
        around(0.0, classifier)?,
        around(0.0, CLASSES)?,
    ])
}

pub struct Evaluation<T> {
    /// The mean cross-entropy.
    pub loss: f64,
    pub accuracy: f64,
    pub gradients: Parameters<T>,
}

pub fn evaluate<T: Real + wavelane_dnn::Operand<Output = T>>(
    dnn: &Dnn,
    parameters: &Parameters<T>,
    batch: &Batch<T>,
) -> Result<Evaluation<T>> {
    let (stream, size, [filters, scale, shift, classifier, bias]) =
        (dnn.stream(), batch.labels.len(), parameters);
    let (maps, pooled_maps, scores) =
        ([size, CHANNELS, SIDE, SIDE], [size, CHANNELS, SIDE / 2, SIDE / 2], [size, CLASSES, 1, 1]);
    let new = |shape: [usize; 4]| stream.zeros::<T>(shape.iter().product());
    let (padded, linear, pooling) =
        (Convolution::new().padding([1, 1]), Convolution::new(), Pooling::max([2, 2]));
    let (images, softmax) =
        (batch.images.view([size, 1, SIDE, SIDE])?, Softmax::along(1).logarithm());

    let (mut convolved, mut normalized, mut activated) = (new(maps)?, new(maps)?, new(maps)?);
    let (mut mean, mut variance) = (stream.zeros(CHANNELS)?, stream.zeros(CHANNELS)?);
    dnn.forward(&padded, images, filters.view(FILTERS)?, convolved.view_mut(maps)?)?;
    dnn.batch_statistics(convolved.view(maps)?, &mut mean, &mut variance, None)?;
    let [scale, shift, mean, variance] = [scale, shift, &mean, &variance].map(Buffer::as_slice);
    let normalization = Normalization { scale, shift, mean, variance, epsilon: 1e-5 };
    dnn.batch_norm(normalization, convolved.view(maps)?, normalized.view_mut(maps)?)?;
    dnn.activate(Activation::Relu, normalized.view(maps)?, activated.view_mut(maps)?)?;

    let (mut pooled, mut logits, mut chances) = (new(pooled_maps)?, new(scores)?, new(scores)?);
    let mut indices = stream.zeros(pooled.len())?;
    dnn.pool_with_indices(
        &pooling,
        activated.view(maps)?,
        pooled.view_mut(pooled_maps)?,
        indices.view_mut(pooled_maps)?,
    )?;
    let (pooled, classifier) = (pooled.view(pooled_maps)?, classifier.view(CLASSIFIER)?);
    dnn.forward_ex(
        &linear,
        pooled,
        classifier,
        logits.view_mut(scores)?,
        Epilogue::new().bias(bias),
    )?;
    dnn.softmax(softmax, logits.view(scores)?, chances.view_mut(scores)?)?;

    let (mut loss, mut accuracy, mut seed) = (0.0, 0.0, vec![T::ZERO; size * CLASSES]);
    for (image, (row, &label)) in
        stream.download(&chances)?.chunks(CLASSES).zip(&batch.labels).enumerate()
    {
        loss -= row[label].to_f64() / size as f64;
        accuracy += f64::from(row.iter().all(|&chance| chance <= row[label])) / size as f64;
        seed[image * CLASSES + label] = T::from_f64(-1.0 / size as f64);
    }

    let (mut d_logits, mut d_pooled, mut d_maps, mut d_normalized) =
        (new(scores)?, new(pooled_maps)?, new(maps)?, new(maps)?);
    let (mut d_filters, mut d_classifier) = (new(FILTERS)?, new(CLASSIFIER)?);
    let (mut d_scale, mut d_shift, mut d_bias) =
        (stream.zeros(CHANNELS)?, stream.zeros(CHANNELS)?, stream.zeros(CLASSES)?);
    dnn.softmax_backward(
        softmax,
        chances.view(scores)?,
        stream.upload(&seed)?.view(scores)?,
        d_logits.view_mut(scores)?,
    )?;
    let d_logits = d_logits.view(scores)?;
    dnn.backward_bias(d_logits, &mut d_bias)?;
    dnn.backward_weights(&linear, pooled, d_logits, d_classifier.view_mut(CLASSIFIER)?)?;
    dnn.backward_data(&linear, d_logits, classifier, d_pooled.view_mut(pooled_maps)?)?;
    dnn.pool_backward(
        &pooling,
        d_pooled.view(pooled_maps)?,
        Some(indices.view(pooled_maps)?),
        d_maps.view_mut(maps)?,
    )?;
    dnn.activation_backward(
        Activation::Relu,
        normalized.view(maps)?,
        d_maps.view(maps)?,
        d_normalized.view_mut(maps)?,
    )?;
    let gradients = NormalizationGradients {
        x: d_maps.view_mut(maps)?,
        scale: d_scale.as_slice_mut(),
        shift: d_shift.as_slice_mut(),
    };
    dnn.batch_norm_backward(
        normalization,
        Statistics::OfBatch,
        convolved.view(maps)?,
        d_normalized.view(maps)?,
        gradients,
    )?;
    dnn.backward_weights(&padded, images, d_maps.view(maps)?, d_filters.view_mut(FILTERS)?)?;
    Ok(Evaluation {
        loss,
        accuracy,
        gradients: [d_filters, d_scale, d_shift, d_classifier, d_bias],
    })
}

/// Takes one step down the gradients.
pub fn descend<T: Real>(
    dnn: &Dnn,
    parameters: &mut Parameters<T>,
    gradients: &Parameters<T>,
    rate: f64,
) -> Result<()> {
    parameters.iter_mut().zip(gradients).try_for_each(|(parameter, gradient)| {
        dnn.add(
            gradient.view([gradient.len()])?,
            parameter.view_mut([gradient.len()])?,
            Blend::new(-rate, 1.0),
        )
    })
}

//! The networks of the two examples.

#[path = "../../examples/resnet/network.rs"]
mod resnet;
#[path = "../../examples/train/network.rs"]
mod train;

use wavelane_dnn::{Dnn, Layout};

fn handles() -> impl Iterator<Item = Dnn> {
    testkit::real_devices().into_iter().map(|device| crate::case::handle(&device.stream().unwrap()))
}

#[test]
fn resnet_18_gives_pytorch_s_logits() {
    let Some(path) = std::env::var_os("WAVELANE_TEST_RESNET18") else {
        return testkit::skip("WAVELANE_TEST_RESNET18 is not set");
    };
    let expected =
        include_str!("resnet18_logits.txt").lines().filter(|line| !line.starts_with('#'));
    let expected = Vec::from_iter(
        expected.flat_map(str::split_whitespace).map(|logit| logit.parse::<f32>().unwrap()),
    );
    let pixels = Vec::from_iter(
        (0..3 * 224 * 224).map(|i| ((i % 224 * (i / 224)) % 251) as f32 / 64.0 - 2.0),
    );
    for dnn in handles() {
        let (stream, weights) = (dnn.stream(), std::fs::read(&path).unwrap());
        let network = resnet::ResNet::load(&dnn, &weights, Layout::row_major).unwrap();
        let image = stream.upload(&pixels).unwrap();
        let mut logits = stream.zeros(network.classes()).unwrap();
        network.classify(image.view([1, 3, 224, 224]).unwrap(), &mut logits).unwrap();
        let found = stream.download(&logits).unwrap();
        let gaps = Vec::from_iter(
            found.iter().zip(&expected).map(|(found, expected)| (found - expected).abs()),
        );
        println!(
            "the largest gap on {} is {:e}",
            dnn.stream().device(),
            gaps.iter().copied().fold(0.0, f32::max)
        );
        assert!(gaps.len() == 1000 && gaps.iter().all(|&gap| gap < 1e-3));
    }
}

#[test]
fn the_training_gradients_are_the_slopes_of_the_loss() {
    const STEP: f64 = 1e-6;
    for dnn in handles() {
        let (stream, mut rng) = (dnn.stream(), fastrand::Rng::with_seed(1));
        let (mut parameters, batch) = (
            train::initial::<f64>(&dnn, &mut rng).unwrap(),
            train::Batch::random(&dnn, 5, &mut rng).unwrap(),
        );
        // Every index runs the same kernels.
        let checked = if testkit::is_slow(stream.device()) { 1 } else { usize::MAX };
        for (which, gradient) in
            train::evaluate(&dnn, &parameters, &batch).unwrap().gradients.iter().enumerate()
        {
            let original = stream.download(&parameters[which]).unwrap();
            let gradients = stream.download(gradient).unwrap();
            for (index, gradient) in gradients.into_iter().enumerate().take(checked) {
                let [above, below, _] = [STEP, -STEP, 0.0].map(|step| {
                    stream
                        .write(
                            &[original[index] + step],
                            parameters[which].slice_mut(index..=index).unwrap(),
                        )
                        .unwrap();
                    train::evaluate(&dnn, &parameters, &batch).unwrap().loss
                });
                let slope = (above - below) / (2.0 * STEP);
                assert!(
                    (slope - gradient).abs() < 1e-7,
                    "{which}, {index}: {slope} and {gradient}"
                );
            }
        }
    }
}

#[test]
fn training_learns_the_task() {
    for dnn in handles() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut parameters = train::initial::<f32>(&dnn, &mut rng).unwrap();
        let accuracies = Vec::from_iter((0..100).map(|_| {
            let outcome = train::evaluate(
                &dnn,
                &parameters,
                &train::Batch::random(&dnn, 64, &mut rng).unwrap(),
            )
            .unwrap();
            train::descend(&dnn, &mut parameters, &outcome.gradients, 0.1).unwrap();
            outcome.accuracy
        }));
        assert!(accuracies[0] < 0.6 && accuracies[99] > 0.95, "{accuracies:?}");
    }
}

//! Trains a small network to tell which way a line runs, by stochastic gradient descent.
//!
//! ```sh
//! cargo run --release --example train
//! ```

mod network;

use wavelane_dnn::{Device, Dnn, Result};

use network::{Batch, Evaluation};

fn main() -> Result<()> {
    let stream = Device::best()?.stream()?;
    let (dnn, mut rng) = (Dnn::new(&stream)?, fastrand::Rng::with_seed(1));
    let mut parameters = network::initial::<f32>(&dnn, &mut rng)?;
    println!("on {}", stream.device());
    for step in 0..=100 {
        // Every batch is new, so its score is also a test.
        let batch = Batch::random(&dnn, 64, &mut rng)?;
        let Evaluation { loss, accuracy, gradients } =
            network::evaluate(&dnn, &parameters, &batch)?;
        network::descend(&dnn, &mut parameters, &gradients, 0.1)?;
        if step % 10 == 0 {
            println!("step {step:3}: loss {loss:.4}, {:.0}% right", 100.0 * accuracy);
        }
    }
    Ok(())
}

//! The model of the `generate` example.

#[path = "../../../examples/generate/checkpoint.rs"]
mod checkpoint;
#[path = "../../../examples/generate/model.rs"]
#[allow(clippy::module_inception, reason = "the example's files name each other")]
mod model;

use anyhow::Result;
use wavelane_dnn::{Buffer, Dnn};

use super::{handles, is_slow, values};
use checkpoint::Checkpoint;
use model::{Config, Linear, Model, Parameters};

/// "The three laws of motion, as Isaac Newton first wrote them down, are"
const PROMPT: [u32; 15] =
    [504, 1296, 3707, 282, 5522, 28, 347, 17801, 15903, 808, 4150, 601, 1187, 28, 359];
/// From PyTorch 2.13 and transformers 5.17, in f32: " the law of inertia, the law of gravity, …"
const CONTINUATION: [u32; 32] = [
    260, 1525, 282, 36002, 28, 260, 1525, 282, 9354, 28, 284, 260, 1525, 282, 13864, 30, 198, 198,
    504, 1525, 282, 36002, 2496, 338, 354, 1569, 418, 1532, 523, 2612, 418, 1532,
];

#[test]
fn smollm2_gives_pytorch_s_tokens() -> Result<()> {
    let Some(folder) = std::env::var_os("WAVELANE_TEST_SMOLLM2") else {
        testkit::skip("WAVELANE_TEST_SMOLLM2 is not set");
        return Ok(());
    };
    let checkpoint = Checkpoint::open(folder.as_ref())?;
    assert_eq!(checkpoint.end_tokens(), [2]);
    for dnn in handles(&[]).into_iter().filter(|dnn| !is_slow(dnn)) {
        let mut model =
            Model::<f32>::load(&dnn, &checkpoint.config, &checkpoint.reader(&dnn, None), 47, 1)?;
        model.warm_up(PROMPT.len())?;
        let mut tokens = vec![model.feed(&PROMPT)?[0].0];
        while tokens.len() < CONTINUATION.len() {
            tokens.push(model.feed(&tokens[tokens.len() - 1..])?[0].0);
        }
        assert_eq!(tokens, CONTINUATION, "on {}", dnn.stream().device());
    }
    Ok(())
}

struct Seeded<'a>(&'a Dnn);

impl Parameters<f32> for Seeded<'_> {
    fn floats(&self, name: String, [rows, columns]: [usize; 2]) -> Result<Buffer<f32>> {
        let numbers = values::<f32>(name.bytes().map(u64::from).sum(), rows * columns);
        Ok(self.0.stream().upload(&Vec::from_iter(numbers.into_iter().map(|x| x as f32 / 4.0)))?)
    }

    fn linear(&self, parts: &[(String, usize)], inputs: usize) -> Result<Linear<f32>> {
        let shape = [parts.iter().map(|(_, rows)| rows).sum(), inputs];
        Ok(Linear::Floats(self.floats(parts[0].0.clone(), shape)?, shape))
    }
}

#[test]
fn steps_that_replay_one_graph_agree_with_a_prompt() -> Result<()> {
    let config = Config {
        model_type: "llama".to_owned(),
        vocab_size: 24,
        hidden_size: 32,
        intermediate_size: 16,
        num_hidden_layers: 1,
        num_attention_heads: 2,
        num_key_value_heads: Some(1),
        ..Config::default()
    };
    let text = [3, 1, 4, 15];
    for dnn in handles(&["gfx942"]) {
        let [whole, stepped] = [text.len(), 1].map(|stride| {
            let mut model = Model::load(&dnn, &config, &Seeded(&dnn), 40, 5)?;
            model.warm_up(stride)?;
            text.chunks(stride).try_fold(Vec::new(), |_, tokens| model.feed(tokens))
        });
        for ((token, logit), (other, near)) in whole?.into_iter().zip(stepped?) {
            assert!(token == other && (logit - near).abs() < 1e-4, "on {}", dnn.stream().device());
        }
    }
    Ok(())
}

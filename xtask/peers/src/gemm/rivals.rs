//! Products beside peers that are not plain BLAS: cuBLASLt's fused layer, and Triton on `mma.sync`.

use anyhow::Result;
use wavelane_blas::{Activation, Blas, Epilogue, Policy, Stream, bf16};
use wavelane_dnn::reference::activated;
use wavelane_hal::{Element, Layout};
use wavelane_kcache::verify::{Specimen, value_at};

use super::pool::{Operands, Places, Pool};
use super::{Heat, Transpose, Workload};
use crate::pytorch::PyTorch;
use crate::race::{self, Rounds, Side};
use crate::rig;
use crate::table::Table;
use crate::vendor::LinearGelu;

/// Tokens, outputs and inputs.
const LAYERS: [[usize; 3]; 3] = [[4096, 4096, 4096], [16384, 3072, 768], [128, 14336, 4096]];
const TRITON_SIDE: usize = 4096;
const TURNS: usize = 7;

/// As PyTorch's `linear` lays it out.
fn layer([n, m, k]: [usize; 3]) -> Workload {
    Workload {
        set: "layers".into(),
        m,
        n,
        k,
        trans_a: Transpose::T,
        trans_b: Transpose::N,
        batch: 1,
    }
}

fn heat<'a>(
    stream: &'a Stream,
    pool: &'a mut Pool<bf16>,
    workload: &Workload,
) -> Result<Heat<'a, bf16>> {
    let places = Places::of::<bf16>(stream, workload);
    Ok(Heat {
        stream,
        expected: pool.expected(&places)?,
        pool,
        calls: race::calls(places.rotations),
        places,
    })
}

pub fn linear_gelu() -> Result<()> {
    let (stream, workloads) = (&rig::open()?, LAYERS.map(layer));
    let blas = Blas::new(stream)?.with_policy(Policy::new().user_records(false));
    let (mut pool, mut table) =
        (Pool::new(stream, &workloads)?, Table::new("GEMM bf16 with bias and GELU"));
    for workload in &workloads {
        let bias = Specimen::<bf16, 1>::random(stream, Layout::from([workload.m]), 1)?;
        let (mut heat, on_host) = (heat(stream, &mut pool, workload)?, bias.initial()?);
        for (sum, at) in heat.expected.iter_mut().zip(heat.places.checked_runs().flatten()) {
            sum.add_product(1.0, value_at(&on_host, [at % workload.m]));
            *sum = sum.map(|x| activated(Activation::Gelu, x.re).into());
        }
        let epilogue = Epilogue::new().bias_per_row(bias.view()?).activation(Activation::Gelu);
        let ours = |(a, b, c): Operands<'_, bf16>| {
            Ok(blas.gemm_ex::<bf16, bf16>(1.0, a, b, 0.0, c, epilogue)?)
        };
        let (mut graphs, mut peer) =
            (vec![heat.enter(ours)?.0], LinearGelu::new(stream, workload, bias.memory())?);
        for algorithm in 0..peer.algorithms.len() {
            graphs.push(heat.enter(|operands| peer.run(algorithm, operands))?.0);
        }
        let raced = race::take_turns(stream, &Vec::from_iter(&graphs), heat.calls, Rounds::MANY)?;
        let mut times = vec![(Side::Installed, raced[0]), (Side::Tuned, raced[0])];
        times.extend(raced[1..].iter().map(|&time| (Side::Peer, time)));
        table.add(&workload.set, &workload.to_string(), 1, None, &times)?;
    }
    table.summarise();
    Ok(())
}

pub fn triton() -> Result<()> {
    let (stream, workload) = (&rig::open()?, layer([TRITON_SIDE; 3]));
    let blas =
        Blas::new(stream)?.with_policy(rig::without_hopper(Policy::new().user_records(false)));
    let mut peer =
        PyTorch::start("python3", include_str!("../../triton_gemm.py"), TRITON_SIDE.to_string())?;
    println!("Triton's best: {}", peer.answer()?);
    let mut pool = Pool::new(stream, std::slice::from_ref(&workload))?;
    let mut heat = heat(stream, &mut pool, &workload)?;
    let (graph, _) = heat.ours(&blas)?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..TURNS {
        ours.extend(race::take_turns(stream, &[&graph], heat.calls, Rounds::ONE)?);
        theirs.push(peer.ask(&heat.calls.to_string())?.parse()?);
    }
    let (a, b, c) = heat.pool.operands(&heat.places, 0)?;
    let (explanation, ours) = (blas.explain_gemm(a, b, c.as_shared())?, race::median(ours));
    let times = [(Side::Peer, race::median(theirs)), (Side::Installed, ours), (Side::Tuned, ours)];
    let mut table = Table::new(&format!("GEMM {} beside Triton's mma.sync", bf16::TYPE));
    table.add("square", &workload.to_string(), 1, explanation.chosen(), &times)?;
    peer.finish()
}

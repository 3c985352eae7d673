use anyhow::Result;
use serde::Deserialize;
use wavelane_dnn::{Convolution, Direction, Dnn, Layout, Policy, Problem, f16, reference};

use crate::race::{Race, Side};
use crate::rig::{self, Rotating, Selection, TUNING_BUDGET};
use crate::table::Table;
use crate::vendor::Cudnn;

#[derive(clap::Args)]
pub struct Benchmark {
    #[command(flatten)]
    selection: Selection,
}

#[derive(Deserialize)]
pub struct Workload {
    set: String,
    n: usize,
    c: usize,
    h: usize,
    w: usize,
    k: usize,
    r: usize,
    s: usize,
    pub stride: usize,
    pub pad: usize,
    pub dilation: usize,
    groups: usize,
    /// How often the layer occurs in its network.
    count: u32,
}

impl Benchmark {
    pub fn run(&self) -> Result<()> {
        let stream = &rig::open()?;
        let [installed, tuned] = rig::options::<f16>(stream, wavelane_dnn::catalogue)?
            .map(|options| Dnn::with_options(stream, options));
        let (installed, tuned, mut cudnn) = (installed?, tuned?, Cudnn::new(stream)?);
        let mut table = Table::new("Forward convolution in f16 NHWC");
        for workload in
            csv::Reader::from_reader(&include_bytes!("../workloads/conv.csv")[..]).deserialize()
        {
            let workload: Workload = workload?;
            let Workload {
                ref set,
                n,
                c,
                h,
                w: width,
                k,
                r,
                s,
                stride,
                pad,
                dilation,
                groups,
                count,
            } = workload;
            let problem = format!("{n}x{c}x{h}x{width} k{k} {r}x{s}/{stride} g{groups}");
            if !self.selection.includes(set, &problem) {
                continue;
            }
            let convolution = Convolution::new()
                .stride([stride; 2])
                .padding([pad; 2])
                .dilation([dilation; 2])
                .groups(groups);
            let (x, w) = ([n, c, h, width], [k, c / groups, r, s]);
            let layouts = [x, w, convolution.output_shape(x, w)?].map(Layout::channels_last);
            let rotations = rig::rotations(
                stream,
                layouts.iter().map(Layout::len).sum::<usize>() * size_of::<f16>(),
            );
            let [x, w, y] =
                [0, 1, 2].map(|i| Rotating::<f16, 4>::new(stream, layouts[i], rotations, i as u64));
            let (x, w, y) = (x?, w?, y?);
            let forward = Problem::new::<f16, 4>(
                Direction::Forward,
                &convolution,
                layouts[0],
                layouts[1],
                layouts[2],
            )?;
            let explanation = installed.explain(&forward);
            tuned.tune(&forward, TUNING_BUDGET)?;

            let expected = reference::Sums::new(
                Direction::Forward,
                &convolution,
                x.first.initial()?,
                w.first.initial()?,
            );
            let plans = cudnn.plans(&workload, layouts)?;
            let mut race = Race::new(stream, rotations, y, |index| expected.output(index));
            for plan in &plans {
                race.enter(Side::Peer, |turn, y| {
                    cudnn.forward(plan, x.view(turn)?, w.view(turn)?, y)
                })?;
            }
            let forced = self.selection.extra_solvers(&explanation).into_iter();
            let forced = forced
                .map(|name| (installed.with_policy(Policy::new().only(&name)), Side::Solver(name)));
            for (dnn, side) in [(installed.clone(), Side::Installed), (tuned.clone(), Side::Tuned)]
                .into_iter()
                .chain(forced)
            {
                race.enter(side, |turn, y| {
                    Ok(dnn.forward(&convolution, x.view(turn)?, w.view(turn)?, y)?)
                })?;
            }
            table.add(set, &problem, count, explanation.chosen(), &race.run()?)?;
        }
        table.summarise();
        Ok(())
    }
}

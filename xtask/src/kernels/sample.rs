//! Choosing a few kernels that stand for the catalogue.

use std::collections::BTreeMap;

use wavelane_kcache::Kernel;

/// At most `count` instances of each template. Each `turn` starts from another instance.
pub fn of_each_template(kernels: Vec<Kernel>, count: usize, turn: usize) -> Vec<Kernel> {
    let mut templates = BTreeMap::<_, Vec<_>>::new();
    for kernel in kernels {
        templates.entry(kernel.family().to_owned()).or_default().push(kernel);
    }
    let sample = |instances| unlike_first(instances).skip(turn * count).take(count);
    let samples = templates.into_values().flat_map(|instances| {
        let distinct = instances.len();
        sample(instances).take(distinct)
    });
    samples.collect()
}

/// Over and over, in an order where each has the most arguments that no earlier one had.
fn unlike_first(mut rest: Vec<Kernel>) -> impl Iterator<Item = Kernel> {
    let mut ordered = Vec::<Kernel>::new();
    let novelty = |kernel: &Kernel, earlier: &[Kernel]| {
        let is_new = |&(place, argument): &(usize, &str)| {
            earlier.iter().all(|other| other.name().split('_').nth(place) != Some(argument))
        };
        kernel.name().split('_').enumerate().filter(is_new).count()
    };
    while let Some(next) = (0..rest.len()).rev().max_by_key(|&it| novelty(&rest[it], &ordered)) {
        ordered.push(rest.remove(next));
    }
    ordered.into_iter().cycle()
}

#[cfg(test)]
mod tests {
    use wavelane_kcache::Source;

    use super::*;

    #[test]
    fn a_sample_has_every_template_and_unlike_arguments() {
        let template = |name| Kernel::template(&Source::new("k.hip", ""), name);
        let tiled = |(tile, flag)| template("Tiled").with_int("tile", tile).with_flag("flag", flag);
        let mut all = [(1, false), (1, true), (2, false), (2, true)].map(tiled).to_vec();
        all.push(template("Plain"));
        let names = |turn| {
            let sample = of_each_template(all.clone(), 2, turn);
            sample.iter().map(|kernel| kernel.name().to_owned()).collect::<Vec<_>>()
        };
        assert_eq!(names(0), ["Plain", "Tiled_1_n", "Tiled_2_y"]);
        assert_eq!(names(1), ["Plain", "Tiled_1_y", "Tiled_2_n"]);
    }
}

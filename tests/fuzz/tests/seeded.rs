//! Every kept input, and some thousands of seeded changes to them.

use std::path::Path;

use touba_tests::Dice;

const ROUNDS: usize = 2000;

fn changed(inputs: &[Vec<u8>], dice: &mut Dice) -> Vec<u8> {
    let (mut input, other) = (dice.pick(inputs), dice.pick(inputs));
    for _ in 0..=dice.below(2) {
        let (start, from) = (dice.below(input.len() + 1), dice.below(other.len() + 1));
        let (end, to) = ((start + dice.below(4)).min(input.len()), (from + dice.below(24)).min(other.len()));
        let put = match dice.below(4) {
            0 => Vec::new(),
            1 => vec![dice.below(256) as u8],
            2 => input[start..end].iter().map(|byte| byte ^ 1).collect(),
            _ => other[from..to].into(),
        };
        input.splice(start..end, put);
    }
    input
}

#[test]
fn each_parser_keeps_its_properties_and_both_accepts_and_refuses() {
    for (name, check) in touba_fuzz::TARGETS {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs").join(name);
        let mut paths: Vec<_> = directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        let (inputs, mut dice): (Vec<_>, _) =
            (paths.iter().map(|path| std::fs::read(path).unwrap()).collect(), Dice(1));
        let passes = |input: &Vec<u8>| {
            std::panic::catch_unwind(|| check(input))
                .unwrap_or_else(|_| panic!("{name}: b\"{}\"", input.escape_ascii()))
        };
        assert!(inputs.iter().filter(|input| passes(input)).count() > 0, "{name} accepts no kept input");
        let accepted = (0..ROUNDS).map(|_| changed(&inputs, &mut dice)).filter(passes).count();
        assert!((1..ROUNDS).contains(&accepted), "{name} accepted {accepted}");
    }
}

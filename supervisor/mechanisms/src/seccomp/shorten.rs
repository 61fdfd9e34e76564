//! Shortens a program without changing any of its answers. The kernel compiles it for every launch, in a time that grows
//! with its length.

use libc::{BPF_ABS, BPF_JMP, BPF_LD, BPF_RET};
use touba_protocol::Instruction;

const CLASS_MASK: u32 = 0x07;

/// An instruction with the indexes of those that can follow it. Both are the same unless it is a jump.
#[derive(Clone, Copy)]
struct Step {
    instruction: Instruction,
    next: [usize; 2],
}

pub(super) fn shorten(program: &[Instruction]) -> Vec<Instruction> {
    let mut steps: Vec<_> = (0..).zip(program).map(|(index, instruction)| Step::at(index, *instruction)).collect();
    share_answers(&mut steps);
    let is_needed = find_needed(&steps);

    // An instruction that is left out passes its place on to the next that stays.
    let mut places = vec![0];
    for is_needed in &is_needed {
        places.push(places[places.len() - 1] + usize::from(*is_needed));
    }
    let mut short = Vec::new();
    for (step, _) in steps.iter().zip(is_needed).filter(|(_, is_needed)| *is_needed) {
        let mut instruction = step.instruction;
        if step.class() == BPF_JMP {
            // No jump grows longer.
            [instruction.jump_true, instruction.jump_false] =
                step.next.map(|next| (places[next] - short.len() - 1) as u8);
        }
        short.push(instruction);
    }
    short
}

impl Step {
    fn at(index: usize, instruction: Instruction) -> Self {
        let next = [instruction.jump_true, instruction.jump_false].map(|skipped| index + 1 + usize::from(skipped));
        Self { instruction, next }
    }

    fn class(&self) -> u32 {
        u32::from(self.instruction.code) & CLASS_MASK
    }
}

/// Has each jump that leads to an answer lead to the last such answer within its reach.
fn share_answers(steps: &mut [Step]) {
    let answers: Vec<_> = (0..steps.len()).filter(|index| steps[*index].class() == BPF_RET).collect();
    // The answers that a later jump has been led to, the last first.
    let mut shared: Vec<usize> = Vec::new();
    for index in (0..steps.len()).rev() {
        for side in 0..2 {
            let target = steps[index].next[side];
            if steps[index].class() != BPF_JMP || answers.binary_search(&target).is_err() {
                continue;
            }
            let is_within_reach = |other: usize| other - index - 1 <= u8::MAX.into();
            let is_the_same = |other: usize| steps[other].instruction == steps[target].instruction;
            match shared.iter().find(|other| is_the_same(**other) && is_within_reach(**other)) {
                Some(other) => steps[index].next[side] = *other,
                None => shared.push(target),
            }
        }
    }
}

/// Says of each instruction whether it can be reached, and does more than load what the accumulator holds already.
fn find_needed(steps: &[Step]) -> Vec<bool> {
    // `None` until a way there is found. Then it is the offset that was loaded last on every way, if there is one.
    let mut loaded: Vec<Option<Option<u32>>> = vec![None; steps.len()];
    loaded[0] = Some(None);
    let mut is_needed = vec![false; steps.len()];
    for (index, step) in steps.iter().enumerate() {
        let Some(before) = loaded[index] else { continue };
        let is_a_load = u32::from(step.instruction.code) == BPF_LD | BPF_ABS;
        is_needed[index] = !is_a_load || before != Some(step.instruction.operand);
        let after = match step.class() {
            BPF_RET => continue,
            BPF_JMP => before,
            _ if is_a_load => Some(step.instruction.operand),
            _ => None,
        };
        for next in step.next {
            loaded[next] = Some(if loaded[next].is_none_or(|other| other == after) { after } else { None });
        }
    }
    is_needed
}

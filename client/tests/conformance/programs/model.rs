//! What a program means: one step after another, one element at a time.

use farwin::Op;

use super::{Action, Step};

/// What fills a result buffer beforehand, and must stay in its gaps.
pub const UNTOUCHED: i64 = -77;

/// What a step must fetch, in the origin's layout.
pub struct Prediction {
    pub fetched: Vec<i64>,
    /// What a compare-and-swap is to look for.
    pub expected: i64,
}

pub fn apply(step: &Step, memories: &mut [Vec<i64>]) -> Prediction {
    let memory = &mut memories[step.target];
    let mut prediction = Prediction { fetched: vec![UNTOUCHED; step.buffer.len()], expected: 0 };
    for (there, here) in step.at_target.at(step.offset).zip(step.at_origin.at(0)) {
        let (old, operand) = (memory[there], step.buffer[here]);
        if !matches!(step.action, Action::Put | Action::Accumulate(_)) {
            prediction.fetched[here] = old;
        }
        memory[there] = match step.action {
            Action::Put => operand,
            Action::Get | Action::Flush => old,
            Action::Accumulate(op) | Action::GetAccumulate(op) => combine(op, old, operand),
            Action::CompareAndSwap { hits } => {
                prediction.expected = if hits { old } else { !old };
                if hits { operand } else { old }
            }
        };
    }
    prediction
}

fn combine(op: Op, old: i64, operand: i64) -> i64 {
    match op {
        Op::Sum => old.wrapping_add(operand),
        Op::Product => old.wrapping_mul(operand),
        Op::Min => old.min(operand),
        Op::Max => old.max(operand),
        Op::BitAnd => old & operand,
        Op::BitOr => old | operand,
        Op::BitXor => old ^ operand,
        Op::LogicalAnd => (old != 0 && operand != 0).into(),
        Op::LogicalOr => (old != 0 || operand != 0).into(),
        Op::LogicalXor => ((old != 0) != (operand != 0)).into(),
        Op::Replace => operand,
        Op::NoOp => old,
        _ => panic!("no program uses {op:?}"),
    }
}

//! Where each row of a batch came from.

use arrow::array::UInt32Array;
use arrow::buffer::{BooleanBuffer, ScalarBuffer};

/// Which input the rows of a batch are from.
#[derive(Clone)]
pub(crate) enum Origin {
    Input(usize),
    Merged(UInt32Array),
    Topics(Box<Addresses>),
    /// Those of the events and of the probes, and which rows are probes.
    Woven(Box<[Self; 2]>, BooleanBuffer),
}

/// Where a message is in its topic.
#[derive(Clone, Copy)]
pub(crate) struct MessageAddress {
    pub partition: u32,
    pub offset: i64,
}

impl std::fmt::Display for MessageAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "partition {}, offset {}", self.partition, self.offset)
    }
}

/// Those of some rows, with their inputs.
#[derive(Clone)]
pub(crate) struct Addresses {
    pub inputs: ScalarBuffer<u32>,
    pub partitions: ScalarBuffer<u32>,
    pub offsets: ScalarBuffer<i64>,
}

impl Addresses {
    fn get(&self, row: usize) -> (usize, MessageAddress) {
        (self.inputs[row] as usize, MessageAddress { partition: self.partitions[row], offset: self.offsets[row] })
    }
}

/// Where a row is, as far as its batch tells.
pub(crate) enum Spot {
    /// So many rows of its input come before it in the batch.
    After(usize),
    Message(MessageAddress),
}

impl Origin {
    /// That of the rows from `start` on, of which there are at most `rows`.
    pub fn slice(&self, start: usize, rows: usize) -> Self {
        match self {
            Self::Merged(inputs) => Self::Merged(inputs.slice(start, rows.min(inputs.len() - start))),
            Self::Topics(all) => {
                let rows = rows.min(all.offsets.len() - start);
                Self::Topics(Box::new(Addresses {
                    inputs: all.inputs.slice(start, rows),
                    partitions: all.partitions.slice(start, rows),
                    offsets: all.offsets.slice(start, rows),
                }))
            }
            // Only the sides of woven rows are ever cut.
            Self::Input(_) | Self::Woven(..) => self.clone(),
        }
    }

    /// The input of a row, and where in that it is.
    pub fn of_row(&self, position: usize) -> (usize, Spot) {
        match self {
            Self::Input(input) => (*input, Spot::After(position)),
            Self::Merged(inputs) => {
                let input = inputs.value(position);
                let before = inputs.values()[..position].iter().filter(|other| **other == input).count();
                (input as usize, Spot::After(before))
            }
            Self::Topics(all) => {
                let (input, address) = all.get(position);
                (input, Spot::Message(address))
            }
            Self::Woven(sides, are_probes) => match are_probes.slice(0, position).count_set_bits() {
                probes if are_probes.value(position) => sides[1].of_row(probes),
                probes => sides[0].of_row(position - probes),
            },
        }
    }

    /// The input of each of its `rows`.
    pub fn inputs(&self, rows: usize) -> Vec<usize> {
        match self {
            Self::Input(input) => vec![*input; rows],
            Self::Merged(inputs) => inputs.values().iter().map(|&input| input as usize).collect(),
            Self::Topics(all) => all.inputs.iter().map(|&input| input as usize).collect(),
            Self::Woven(sides, are_probes) => {
                let probes = are_probes.count_set_bits();
                let mut sides = [sides[0].inputs(rows - probes), sides[1].inputs(probes)].map(Vec::into_iter);
                are_probes.iter().filter_map(|is_probe| sides[usize::from(is_probe)].next()).collect()
            }
        }
    }

    /// Tells `add` how many of its `rows` are of which input. Those of topics are not counted so.
    pub fn count(&self, rows: u64, add: &mut impl FnMut(usize, u64)) {
        match self {
            Self::Input(input) => add(*input, rows),
            Self::Merged(inputs) => inputs.values().iter().for_each(|&input| add(input as usize, 1)),
            Self::Topics(_) => {}
            Self::Woven(sides, are_probes) => {
                let probes = are_probes.count_set_bits() as u64;
                sides[0].count(rows - probes, add);
                sides[1].count(probes, add);
            }
        }
    }

    /// Gives `visit` the input and the address of each row that is a message.
    pub fn each_message(&self, visit: &mut impl FnMut(usize, MessageAddress)) {
        match self {
            Self::Input(_) | Self::Merged(_) => {}
            Self::Topics(all) => {
                for (input, address) in (0..all.offsets.len()).map(|row| all.get(row)) {
                    visit(input, address);
                }
            }
            Self::Woven(sides, _) => {
                for side in sides.iter() {
                    side.each_message(visit);
                }
            }
        }
    }
}

//! Graphs, which a rank knows either whole or as far as its own edges.

use farwin_engine::{Result, ensure, error};

/// One rank's edges in a directed graph.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Graph {
    /// Those that lead to it.
    pub sources: Edges,
    /// Those that lead from it.
    pub destinations: Edges,
}

/// The ranks at the other end of some edges.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Edges {
    /// A rank may be there several times.
    pub ranks: Vec<usize>,
    /// One for each, if the graph has weights.
    pub weights: Option<Vec<u32>>,
}

/// An edge of a directed graph, between any two ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    /// The rank that it leads from.
    pub source: usize,
    /// The rank that it leads to.
    pub destination: usize,
    /// Ignored in a graph without weights.
    pub weight: u32,
}

/// A whole graph, as the neighbours of each node in turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Adjacency {
    /// They never fall, and the last is the length of `edges`.
    ends: Vec<usize>,
    edges: Vec<usize>,
}

impl Graph {
    pub(crate) fn check(&self, size: usize) -> Result<()> {
        for Edges { ranks, weights } in [&self.sources, &self.destinations] {
            if let Some(rank) = ranks.iter().find(|&&rank| rank >= size) {
                return Err(error!(Rank, "there is no rank {rank} in a group of {size}"));
            }
            let (count, given) = (ranks.len(), weights.as_ref().map_or(ranks.len(), Vec::len));
            ensure!(given == count, Arg, "there are {given} weights for {count} edges");
        }
        Ok(())
    }
}

impl Adjacency {
    /// `edges` lists the neighbours of each node in turn, and `ends` says where each list ends.
    pub fn new(ends: Vec<usize>, edges: Vec<usize>) -> Result<Self> {
        if let Some(node) = ends.windows(2).position(|pair| pair[0] > pair[1]) {
            return Err(error!(Arg, "the edges of node {} end before they start", node + 1));
        }
        let (nodes, count, given) = (ends.len(), ends.last().map_or(0, |&end| end), edges.len());
        ensure!(count == given, Arg, "the nodes have {count} edges, but {given} are given");
        if let Some(node) = edges.iter().find(|&&node| node >= nodes) {
            return Err(error!(Arg, "an edge leads to node {node} in a graph of {nodes}"));
        }
        Ok(Self { ends, edges })
    }

    /// Where the neighbours of each node end in [`edges`](Self::edges).
    pub fn ends(&self) -> &[usize] {
        &self.ends
    }

    /// The neighbours of each node in turn.
    pub fn edges(&self) -> &[usize] {
        &self.edges
    }

    /// The neighbours of `node`.
    pub fn adjacent(&self, node: usize) -> Result<&[usize]> {
        let nodes = self.ends.len();
        ensure!(node < nodes, Rank, "there is no rank {node} in a graph of {nodes}");
        let start = node.checked_sub(1).map_or(0, |before| self.ends[before]);
        Ok(&self.edges[start..self.ends[node]])
    }

    /// Fails unless each edge has one of its own that leads back.
    pub(super) fn check_symmetric(&self) -> Result<()> {
        let mut forth = Vec::with_capacity(self.edges.len());
        for node in 0..self.ends.len() {
            forth.extend(self.adjacent(node)?.iter().map(|&other| (node, other)));
        }
        let mut back = Vec::from_iter(forth.iter().map(|&(from, to)| (to, from)));
        forth.sort_unstable();
        back.sort_unstable();
        let odd = forth.iter().zip(&back).find(|(forth, back)| forth != back);
        let Some((one, other)) = odd.map(|(forth, back)| forth.min(back)) else { return Ok(()) };
        Err(error!(
            Topology,
            "a neighbourhood collective needs as many edges from {one} to {other} as lead back"
        ))
    }
}

//! Orders the nodes of a directed graph, which are numbered from 0.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// The strongly connected components, each with its nodes in rising order. A component comes after all that lead to
/// it, and otherwise as early as its lowest node asks for.
pub fn ordered_components(successors: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let (of_node, count) = components(successors);
    let (mut members, mut edges_in) = (vec![Vec::new(); count], vec![0_usize; count]);
    let own = &of_node;
    let leaving = |node: usize| {
        let others = successors[node].iter().map(|&next| own[next]);
        others.filter(move |&other| other != own[node])
    };
    for (node, &component) in of_node.iter().enumerate() {
        members[component].push(node);
        leaving(node).for_each(|other| edges_in[other] += 1);
    }
    let unblocked = (0..count).filter(|&component| edges_in[component] == 0);
    let mut ready = BinaryHeap::from_iter(unblocked.map(|it| Reverse(members[it][0])));
    let mut ordered = Vec::with_capacity(count);
    while let Some(Reverse(lowest)) = ready.pop() {
        let nodes = std::mem::take(&mut members[of_node[lowest]]);
        for other in nodes.iter().flat_map(|&node| leaving(node)) {
            edges_in[other] -= 1;
            if edges_in[other] == 0 {
                ready.push(Reverse(members[other][0]));
            }
        }
        ordered.push(nodes);
    }
    ordered
}

/// Whether a path leads from a component back to it.
pub fn is_cycle(component: &[usize], successors: &[Vec<usize>]) -> bool {
    component.len() > 1 || successors[component[0]].contains(&component[0])
}

/// Each node's component, and how many there are. It is Tarjan's algorithm, with a stack of its own.
fn components(successors: &[Vec<usize>]) -> (Vec<usize>, usize) {
    const NONE: usize = usize::MAX;
    let unknown = vec![NONE; successors.len()];
    let (mut found_at, mut lowest, mut of_node) = (unknown.clone(), unknown.clone(), unknown);
    let (mut time, mut count, mut open) = (0, 0, Vec::new());
    for root in 0..successors.len() {
        let mut path = Vec::from_iter((found_at[root] == NONE).then_some((root, 0)));
        while let Some((node, edge)) = path.pop() {
            if edge == 0 {
                (found_at[node], lowest[node]) = (time, time);
                time += 1;
                open.push(node);
            } else if let visited = successors[node][edge - 1]
                && of_node[visited] == NONE
            {
                lowest[node] = lowest[node].min(lowest[visited]);
            }
            if let Some(&next) = successors[node].get(edge) {
                path.push((node, edge + 1));
                path.extend((found_at[next] == NONE).then_some((next, 0)));
            } else if lowest[node] == found_at[node] {
                while let Some(member) = open.pop_if(|member| found_at[*member] >= found_at[node]) {
                    of_node[member] = count;
                }
                count += 1;
            }
        }
    }
    (of_node, count)
}

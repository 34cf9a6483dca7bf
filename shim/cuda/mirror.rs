//! What an executable graph holds, which the driver does not tell, and how it is cut around some of its kernels.

use super::driver::{self, Attribute, Handle, KernelNode2, get};
use super::launch::Call;
use crate::protocol::Slot;
use crate::recorder::Recorder;
use std::collections::{BTreeMap, BTreeSet};
use std::ptr::null_mut;

pub const KERNEL_NODE: u32 = 0;
pub const CHILD_NODE: u32 = 4;
const CONDITIONAL_NODE: u32 = 13;

pub struct Mirror {
    /// Each comes after those that it depends on.
    nodes: Vec<Node>,
    /// Made only where a kernel is wanted. The program may change or destroy its own graph.
    copy: Result<Graph, &'static str>,
}

pub struct Node {
    /// The program's name for it, which may no longer be valid.
    original: Handle,
    /// The same node in the mirror's copy.
    pub copy: Handle,
    pub content: Content,
    pub is_enabled: bool,
    /// True for a child graph that differs from the one inside the copy.
    pub is_changed: bool,
}

pub enum Content {
    Kernel(Option<&'static Slot>),
    Child(Mirror),
    Other,
}

struct Graph(Handle);

impl Drop for Graph {
    fn drop(&mut self) {
        driver::cuGraphDestroy(self.0);
    }
}

/// Some of a graph's nodes, ready to launch.
pub struct Slice {
    pub executable: Handle,
    /// Set if the slice is one chosen kernel.
    pub kernel: Option<Call>,
}

impl Drop for Slice {
    /// The driver lets a launch that is under way finish.
    fn drop(&mut self) {
        driver::cuGraphExecDestroy(self.executable);
    }
}

/// # Safety
/// `node` is a `CUDA_KERNEL_NODE_PARAMS` of any version, and outlives the call.
pub unsafe fn call_of(node: *const KernelNode2) -> Call {
    // SAFETY: only the later versions may have no function.
    unsafe {
        let start = &(*node).start;
        let kernel = if start.function == Handle::NULL {
            (*node).kernel
        } else {
            start.function
        };
        Call::new(
            kernel,
            start.grid,
            start.block,
            start.dynamic_shared,
            start.parameters,
            start.extra,
        )
    }
}

fn call_at(node: Handle) -> Option<Call> {
    let parameters = get(|it| driver::cuGraphKernelNodeGetParams_v2(node, it))?;
    // SAFETY: the arguments belong to the node, which is not changed while the call is used.
    let mut call = unsafe { call_of(&parameters) };
    for id in [
        Attribute::COOPERATIVE,
        Attribute::CLUSTER,
        Attribute::CLUSTER_POLICY,
    ] {
        let value = get(|value| driver::cuGraphKernelNodeGetAttribute(node, id, value));
        call.apply(&Attribute {
            id,
            value: value.unwrap_or_default(),
        });
    }
    Some(call)
}

/// A graph's nodes in the order of their making, as far as their dependencies allow.
fn ordered_nodes(graph: Handle) -> Option<Vec<Handle>> {
    // SAFETY: with null arrays the driver gives the count, and otherwise it fills at most that many items.
    let (nodes, from, to) = unsafe {
        let mut count = get(|count| driver::cuGraphGetNodes(graph, null_mut(), count))?;
        let mut nodes = vec![Handle::NULL; count];
        (count == 0 || driver::cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count).is_ok())
            .then_some(())?;
        count = get(|count| {
            driver::cuGraphGetEdges_v2(graph, null_mut(), null_mut(), null_mut(), count)
        })?;
        let (mut from, mut to, mut data) = (
            vec![Handle::NULL; count],
            vec![Handle::NULL; count],
            vec![0; count],
        );
        let mut fill = || {
            driver::cuGraphGetEdges_v2(
                graph,
                from.as_mut_ptr(),
                to.as_mut_ptr(),
                data.as_mut_ptr(),
                &mut count.clone(),
            )
        };
        (count == 0 || fill().is_ok()).then_some((nodes, from, to))?
    };
    let indices = BTreeMap::from_iter(nodes.iter().zip(0_usize..));
    let (mut waits_for, mut dependents) = (vec![0; nodes.len()], vec![Vec::new(); nodes.len()]);
    for (from, to) in from.iter().zip(&to) {
        let (&from, &to) = (indices.get(from)?, indices.get(to)?);
        waits_for[to] += 1;
        dependents[from].push(to);
    }
    let mut ready = BTreeSet::from_iter((0..nodes.len()).filter(|&index| waits_for[index] == 0));
    let mut ordered = Vec::new();
    while let Some(index) = ready.pop_first() {
        ordered.push(nodes[index]);
        for &dependent in &dependents[index] {
            waits_for[dependent] -= 1;
            ready.extend((waits_for[dependent] == 0).then_some(dependent));
        }
    }
    (ordered.len() == nodes.len()).then_some(ordered)
}

impl Mirror {
    /// A child graph of a mirror that has a copy needs one too.
    pub fn new(recorder: &Recorder, graph: Handle, needs_copy: bool) -> Self {
        let mut mirror = Self::read(recorder, graph);
        let mut is_wanted = needs_copy;
        mirror.each_kernel(&mut |slot| is_wanted |= slot.is_some_and(|slot| recorder.wants(slot)));
        if is_wanted && mirror.copy_from(graph).is_none() {
            mirror.spoil(
                "the driver cannot copy it, as when it has conditional nodes or allocates memory",
            );
        }
        mirror
    }

    fn read(recorder: &Recorder, graph: Handle) -> Self {
        let content = |node| match get(|kind| driver::cuGraphNodeGetType(node, kind))? {
            KERNEL_NODE => Some(Content::Kernel(call_at(node)?.slot(recorder))),
            CHILD_NODE => Some(Content::Child(Self::read(recorder, child_at(node)?))),
            CONDITIONAL_NODE => {
                recorder
                    .note("kernels inside the conditional nodes of a graph are not seen".into());
                Some(Content::Other)
            }
            _ => Some(Content::Other),
        };
        let node = |original| {
            let content = content(original)?;
            Some(Node {
                original,
                copy: Handle::NULL,
                content,
                is_enabled: true,
                is_changed: false,
            })
        };
        let nodes = ordered_nodes(graph).and_then(|nodes| nodes.into_iter().map(node).collect());
        let nodes = nodes.unwrap_or_else(|| {
            recorder
                .note("the driver did not describe a graph, so its kernels are not seen".into());
            Vec::new()
        });
        Self {
            nodes,
            copy: Err("the kernel was put into it after it was instantiated"),
        }
    }

    fn copy_from(&mut self, graph: Handle) -> Option<()> {
        let copy = Graph(get(|copy| driver::cuGraphClone(copy, graph))?);
        for node in &mut self.nodes {
            node.copy = get(|found| driver::cuGraphNodeFindInClone(found, node.original, copy.0))?;
            if let Content::Child(child) = &mut node.content {
                child.copy_from(child_at(node.original)?)?;
            }
        }
        self.copy = Ok(copy);
        Some(())
    }

    pub fn has_copy(&self) -> bool {
        self.copy.is_ok()
    }

    /// From here on the copy must not be launched in place of the program's graph.
    pub fn spoil(&mut self, reason: &'static str) {
        self.copy = Err(reason);
    }

    /// An update leaves disabled nodes so. The driver does not say how it paired the old nodes with the new, so their
    /// order is good enough for counting, but not for launching.
    pub fn keep_disabled(&mut self, earlier: &Self) {
        for (node, earlier) in self.nodes.iter_mut().zip(&earlier.nodes) {
            node.is_enabled = earlier.is_enabled;
            if let (Content::Child(child), Content::Child(earlier)) =
                (&mut node.content, &earlier.content)
            {
                child.keep_disabled(earlier);
            }
        }
        if earlier.has_disabled() {
            self.spoil("it was updated while some of its nodes were disabled");
        }
    }

    fn has_disabled(&self) -> bool {
        let is_within =
            |node: &Node| matches!(&node.content, Content::Child(child) if child.has_disabled());
        self.nodes
            .iter()
            .any(|node| !node.is_enabled || is_within(node))
    }

    /// Visits the kernels that a launch of the graph runs, in order.
    pub fn each_kernel(&self, visit: &mut dyn FnMut(Option<&'static Slot>)) {
        for node in self.nodes.iter().filter(|node| node.is_enabled) {
            match &node.content {
                Content::Kernel(slot) => visit(*slot),
                Content::Child(child) => child.each_kernel(visit),
                Content::Other => {}
            }
        }
    }

    /// The node that the program is about to change, in this graph or in a child.
    pub fn node_to_change(&mut self, original: Handle) -> Option<&mut Node> {
        self.nodes.iter_mut().find_map(|node| {
            if node.original == original {
                return Some(node);
            }
            let Content::Child(child) = &mut node.content else {
                return None;
            };
            child
                .node_to_change(original)
                .inspect(|_| node.is_changed = true)
        })
    }

    /// Graphs that together do the work of this one if they are launched in order. `chosen` says for each kernel
    /// of [`Self::each_kernel`] whether it gets a slice to itself.
    pub fn cut(&self, chosen: &mut &[bool], slices: &mut Vec<Slice>) -> Result<(), String> {
        let mut start = 0;
        for (index, node) in self.nodes.iter().enumerate() {
            let mut kernels =
                usize::from(node.is_enabled && matches!(node.content, Content::Kernel(_)));
            if let Content::Child(child) = &node.content {
                child.each_kernel(&mut |_| kernels += 1);
            }
            let mut own = chosen.split_off(..kernels).unwrap_or_default();
            if node.is_enabled && !node.is_changed && !own.contains(&true) {
                continue;
            }
            slices.extend(self.slice(start..index)?);
            start = index + 1;
            match &node.content {
                Content::Child(child) => child.cut(&mut own, slices)?,
                _ if node.is_enabled => {
                    slices.extend(self.slice(index..start)?.map(|mut slice| {
                        slice.kernel = call_at(node.copy);
                        slice
                    }))
                }
                _ => {}
            }
        }
        slices.extend(self.slice(start..self.nodes.len())?);
        Ok(())
    }

    /// Every path between two nodes of the range lies within it, so dropping the others loses no dependency.
    fn slice(&self, range: std::ops::Range<usize>) -> Result<Option<Slice>, String> {
        let copy = self.copy.as_ref().map_err(|reason| *reason)?;
        if range.is_empty() {
            return Ok(None);
        }
        let graph = Graph(
            get(|graph| driver::cuGraphClone(graph, copy.0)).ok_or("the driver cannot copy it")?,
        );
        for (_, node) in self
            .nodes
            .iter()
            .enumerate()
            .filter(|(index, _)| !range.contains(index))
        {
            let mut found = Handle::NULL;
            driver::cuGraphNodeFindInClone(&mut found, node.copy, graph.0)
                .check("finding a node")?;
            driver::cuGraphDestroyNode(found).check("removing a node")?;
        }
        let mut executable = Handle::NULL;
        driver::cuGraphInstantiateWithFlags(&mut executable, graph.0, 0)
            .check("instantiating a part of it")?;
        Ok(Some(Slice {
            executable,
            kernel: None,
        }))
    }
}

fn child_at(node: Handle) -> Option<Handle> {
    get(|graph| driver::cuGraphChildGraphNodeGetGraph(node, graph))
}

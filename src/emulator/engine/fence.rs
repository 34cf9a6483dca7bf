//! The ops of a fence.

use super::access::Scope;
use super::convoy::Convoy;
use super::incident::Executed;
use super::op::Action;
use super::spaces::Spaces;
use crate::vectors::Vectors;
use std::sync::atomic::{Ordering, fence};

/// Counts in the group's activity, and orders the host's accesses if other groups are to see them.
pub struct Fence {
    pub spans_groups: bool,
}

impl Action for Fence {
    fn run<V: Vectors>(&self, _: V, _: &mut Convoy, spaces: &mut Spaces) -> Executed {
        spaces.activity.fences += 1;
        if self.spans_groups {
            fence(Ordering::SeqCst);
        }
        Ok(())
    }
}

/// Tells the checks of one.
pub struct AnnounceFence(pub Scope);

impl Action for AnnounceFence {
    fn run<V: Vectors>(&self, _: V, convoy: &mut Convoy, spaces: &mut Spaces) -> Executed {
        if let Some(checks) = spaces.checks {
            checks.fence(convoy.members(), self.0);
        }
        Ok(())
    }
}

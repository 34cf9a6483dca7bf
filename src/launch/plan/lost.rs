//! The results of a recording that lie in variables which another build lacks.

use crate::data::Changes;
use crate::fail;
use crate::launch::file::Variable;
use crate::launch::request::Request;
use crate::text::{on_one_line, shell_word, some_of};
use anyhow::Result;
use std::collections::HashSet;
use std::sync::Arc;

/// Refuses a check against the recording that would leave such a result out unasked, and gives a note where nothing is
/// checked against it. `kept` has the variables that the request's images do have, and `spoils` cover the results that
/// were there already.
pub fn check(
    request: &Request,
    kept: &[(usize, Variable)],
    spoils: &[Arc<Changes>],
) -> Result<Option<String>> {
    let Some(recorded) = &request.recorded else {
        return Ok(None);
    };
    let kept: HashSet<_> = kept.iter().map(|(_, it)| it.address.0).collect();
    let is_lost = |it: &&Variable| {
        !kept.contains(&it.address.0)
            && (spoils.iter().chain([&recorded.after]))
                .any(|changes| changes.may_touch(it.address.0, it.bytes))
            && !(request.ignores.iter()).any(|name| name == "all" || it.is_named(name))
    };
    let lost = recorded.keys.variables.iter().filter(is_lost);
    let names = Vec::from_iter(lost.map(|it| on_one_line(&it.name).to_string()));
    let Some(first) = names.first() else {
        return Ok(None);
    };
    let problem = format!(
        "the recorded launch writes {}, which {} lacks",
        some_of(&names, ", "),
        request.named.display()
    );
    if request.checks_recorded {
        fail!(
            Refused,
            "{problem}, so that result cannot be compared; give the build a variable of that name, or leave it out \
             with --ignore {}",
            shell_word(first)
        );
    }
    Ok(Some(format!("{problem}, so that is not compared")))
}

//! Lays the flags over a launch file's keys. A command line alone is a launch file of one launch with no keys.

use crate::cli::bench::TimingArgs;
use crate::cli::run::RunArgs;
use crate::launch::file::{Document, Launch, LaunchFile, Pairs, Value, Values};
use crate::text::is_identifier;
use anyhow::{Result, bail, ensure};
use std::collections::HashSet;

/// Flags that clap has parsed already are not here: they take the place of their keys when those are read.
pub fn overlay(
    document: Option<&Document>,
    args: &RunArgs,
    timing: Option<&TimingArgs>,
) -> Result<LaunchFile> {
    let mut keys = document.map(|it| it.keys.clone()).unwrap_or_default();
    if document.is_none() {
        keys.launches.push(Launch::default());
    }
    let RunArgs { data, checks, .. } = args;
    replace(&mut keys.device, &args.device);
    replace(&mut keys.seed, &data.seed);
    replace(&mut keys.against_device, &checks.against_device);
    if let Some(timing) = timing {
        replace(&mut keys.bytes, &timing.bytes);
        replace(&mut keys.ops, &timing.ops);
    }
    keys.check |= checks.check;
    keys.profile |= checks.profile;
    merge(&mut keys.sweep, &args.sweep, '=');
    merge(&mut keys.buffers, &data.buffer, ':');
    merge(&mut keys.print, &data.print, '=');
    merge(&mut keys.save, &data.save, '=');
    merge(&mut keys.view, &data.view, '=');
    merge(&mut keys.poison, &data.poison, '=');
    merge(&mut keys.expect, &checks.expect, '=');
    merge(&mut keys.ignore, &checks.ignore, '=');
    set_globals(&mut keys.launches, &data.global);

    let count = keys.launches.len();
    let given = overlay_launch(&mut keys.launches[0], args);
    if let Some((flag, document)) = given.zip(document).filter(|_| count > 1) {
        bail!(
            "{} has {count} launches, and {flag} would not say which is meant; edit the file, or write {{N}} there \
             and give --sweep N=VALUE",
            document.path.display()
        );
    }
    if let Some(document) = document.filter(|_| checks.against.is_none() && keys.against.is_none())
    {
        refuse_unused_buffers(&keys, document)?;
    }
    Ok(keys)
}

/// A misspelt `--buffer` would leave the file's own in place.
fn refuse_unused_buffers(keys: &LaunchFile, document: &Document) -> Result<()> {
    let mut words = HashSet::new();
    for launch in &keys.launches {
        let params = launch.params.iter().flat_map(|params| &params.0);
        for value in launch.args.0.iter().chain(&launch.global.0).chain(params) {
            words.extend(value.text.split(|c: char| !c.is_alphanumeric() && c != '_'));
        }
    }
    let flags = keys.buffers.0.iter().filter(|value| value.offset.is_none());
    for name in flags.map(|value| name_in(&value.text, ':')) {
        ensure!(
            words.contains(name)
                || !is_identifier(name)
                || (keys.recording.as_ref()).is_some_and(|it| it.has_buffer(name)),
            "--buffer: no launch of {} points to `{name}`; to override a buffer, give its name",
            document.path.display()
        );
    }
    Ok(())
}

/// Gives the name of a flag that is about one launch, if any was given.
fn overlay_launch(launch: &mut Launch, args: &RunArgs) -> Option<&'static str> {
    let RunArgs { shape, openmp, .. } = args;
    // A flag also overrides the keys that it cannot go with.
    if shape.grid.is_some() {
        (launch.num_teams, launch.trip_count) = (None, None);
    }
    if openmp.num_teams.is_some() || openmp.trip_count.is_some() {
        launch.grid = None;
    }
    launch.thread_limit.take_if(|_| shape.block.is_some());
    launch.block.take_if(|_| openmp.thread_limit.is_some());
    if !args.arguments.is_empty() {
        (launch.args, launch.params) = (args.arguments.iter().collect(), None);
    }
    launch.cooperative |= shape.cooperative;
    let texts = [
        ("--kernel", &mut launch.kernel, &args.kernel),
        ("--grid", &mut launch.grid, &shape.grid),
        ("--block", &mut launch.block, &shape.block),
        ("--cluster", &mut launch.cluster, &shape.cluster),
        ("--dyn-shared", &mut launch.dyn_shared, &shape.dyn_shared),
        ("--num-teams", &mut launch.num_teams, &openmp.num_teams),
        (
            "--thread-limit",
            &mut launch.thread_limit,
            &openmp.thread_limit,
        ),
        ("--trip-count", &mut launch.trip_count, &openmp.trip_count),
    ];
    let texts = texts.map(|(flag, key, value)| (flag, replace(key, value)));
    let others = [
        ("an argument", !args.arguments.is_empty()),
        ("--cooperative", shape.cooperative),
    ];
    let mut flags = texts.into_iter().chain(others);
    flags.find(|(_, is_given)| *is_given).map(|(flag, _)| flag)
}

/// Says whether the flag was given.
fn replace(key: &mut Option<Value>, flag: &Option<String>) -> bool {
    *key = flag.as_ref().map(Value::new).or(key.take());
    flag.is_some()
}

fn name_in(text: &str, separator: char) -> &str {
    text.split(separator).next().unwrap_or_default()
}

/// A flag's value takes the place of the file's for the same name, and is added otherwise.
fn merge<const ARE_PAIRS: bool>(key: &mut Values<ARE_PAIRS>, flags: &[String], separator: char) {
    for flag in flags {
        let is_overridden = |value: &&mut Value| {
            value.offset.is_some() && name_in(&value.text, separator) == name_in(flag, separator)
        };
        // A buffer keeps its position, on which its random numbers depend.
        match key.0.iter_mut().find(is_overridden) {
            Some(value) => *value = Value::new(flag),
            None => key.0.push(Value::new(flag)),
        }
    }
}

/// Each goes to the launches that set its variable, or else to the first.
fn set_globals(launches: &mut [Launch], flags: &[String]) {
    for flag in flags {
        let sets = |globals: &Pairs| {
            (globals.0.iter()).any(|it| name_in(&it.text, '=') == name_in(flag, '='))
        };
        let is_new = !launches.iter().any(|launch| sets(&launch.global));
        for (position, launch) in launches.iter_mut().enumerate() {
            if sets(&launch.global) || (is_new && position == 0) {
                merge(&mut launch.global, std::slice::from_ref(flag), '=');
            }
        }
    }
}

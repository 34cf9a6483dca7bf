//! Reads the keys of a launch file, or the flags in their place, as the request for one point of a sweep.

use crate::backends::Emulation;
use crate::backends::select::Selector;
use crate::cli::run::RunArgs;
use crate::cli::values::{self, dimensions, whole_number};
use crate::data::{Tolerance, expand_home};
use crate::launch::file::{
    DEFAULT_MAX_BYTES, Document, Launch, LaunchFile, Pairs, Recorded, Value, Values,
};
use crate::launch::sweep::Point;
use crate::launch::{AsRecorded, Clauses, LaunchRequest, Request, SharedSize, Variables};
use crate::report::progress;
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

pub struct Reader<'a> {
    /// What the user named: a launch file, its folder, or a kernel's file.
    pub named: &'a Path,
    pub document: Option<&'a Document>,
    pub keys: &'a LaunchFile,
    pub point: &'a Point,
}

/// A parser for the words of a flag such as `--cache`.
pub fn choice<T: ValueEnum>(text: &str) -> Result<T, String> {
    let words = T::value_variants().iter().filter_map(T::to_possible_value);
    let words: Vec<_> = words.map(|word| word.get_name().to_owned()).collect();
    T::from_str(text, false).map_err(|_| format!("`{text}` is none of {}", words.join(", ")))
}

impl<'a> Reader<'a> {
    /// For the keys of a launch file alone.
    pub fn of(document: &'a Document, point: &'a Point) -> Self {
        Self {
            named: &document.path,
            document: Some(document),
            keys: &document.keys,
            point,
        }
    }

    pub fn text(&self, value: &Value) -> String {
        self.point.substitute(&value.text)
    }

    /// The launch file, unless the value is a flag's.
    fn home(&self, value: &Value) -> Option<&Document> {
        self.document.filter(|_| value.offset.is_some())
    }

    /// Such as `--grid`, or `sum.toml:7: grid`.
    fn origin(&self, key: &str, value: &Value) -> String {
        match self.home(value) {
            Some(document) => format!("{}: {key}", document.place(value)),
            None => format!("--{key}"),
        }
    }

    pub fn value<T>(
        &self,
        key: &str,
        value: &Option<Value>,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>> {
        let parse = |value| {
            let text = self.text(value);
            let unswept =
                (text.split_once('{')).and_then(|(_, rest)| Some(rest.split_once('}')?.0));
            let hint = unswept.map_or(String::new(), |name| format!("; give --sweep {name}=VALUE"));
            parse(&text).map_err(|why| anyhow!("{}: {why}{hint}", self.origin(key, value)))
        };
        value.as_ref().map(parse).transpose()
    }

    fn texts<const ARE_PAIRS: bool>(&self, values: &Values<ARE_PAIRS>) -> Vec<String> {
        values.0.iter().map(|value| self.text(value)).collect()
    }

    /// `text` is the value, or a part of it, that may have a path after an `@`.
    fn located(&self, value: &Value, text: &str) -> Result<String> {
        match self.home(value) {
            Some(document) => document.argument(text).context(document.place(value)),
            None => Ok(text.into()),
        }
    }

    fn arguments(&self, values: &[Value]) -> Result<Vec<String>> {
        let located = |value| self.located(value, &self.text(value));
        values.iter().map(located).collect()
    }

    /// Each `NAME=REST`, split at the first `=`, with `read` applied to the rest.
    fn pairs<T>(
        &self,
        (key, form): (&str, &str),
        pairs: &Pairs,
        read: impl Fn(&Self, &Value, &str) -> Result<T>,
    ) -> Result<Vec<(String, T)>> {
        let split = |value| {
            let text = self.text(value);
            let (name, rest) = (text.split_once('='))
                .filter(|(name, rest)| !name.is_empty() && !rest.is_empty())
                .with_context(|| {
                    format!("{} {text}: write it as {form}", self.origin(key, value))
                })?;
            Ok((name.into(), read(self, value, rest)?))
        };
        pairs.0.iter().map(split).collect()
    }

    fn output(&self, value: &Value, path: &str) -> Result<PathBuf> {
        Ok((self.home(value)).map_or_else(|| expand_home(path), |document| document.locate(path)))
    }

    /// `args` has the flags that clap has parsed, which override their keys.
    pub fn request(&self, args: &RunArgs) -> Result<Request> {
        let (keys, checks) = (self.keys, &args.checks);
        let recorded = self.document.map(Recorded::open).transpose()?.flatten();
        let launches = (keys.launches.iter().enumerate())
            .map(|(position, launch)| self.launch(position, launch, recorded.as_ref()));
        let mut launches: Vec<_> = launches.collect::<Result<_>>()?;
        for launch in &mut launches {
            launch.stack_bytes = args.shape.stack.or(launch.stack_bytes);
            launch.fallback = args.openmp.dyn_shared_fallback.unwrap_or(launch.fallback);
            launch.launch_environment = args.openmp.launch_env.or(launch.launch_environment);
        }
        let timeout = self.value("timeout", &keys.timeout, values::seconds)?;
        let timeout = (args.timeout.or(timeout)).unwrap_or(RunArgs::DEFAULT_TIMEOUT);
        let tolerance = |key, value| self.value(key, value, values::non_negative);
        let any_number = whole_number(0, u64::MAX);
        let jobs = self.value("jobs", &keys.jobs, whole_number(1, usize::MAX))?;
        let is_swept = !self.point.0.is_empty();
        ensure!(
            !is_swept || checks.trace.is_none(),
            "--trace cannot go with a sweep; remove the `sweep` key, and write its values in"
        );
        let is_confined = self.document.is_some_and(Document::is_confined);
        let (expect, save) = (
            ("expect", "NAME=VALUE, such as out=@want.npy"),
            ("save", "NAME=FILE"),
        );
        let mut request = Request {
            named: self.named.into(),
            launch_file: self.document.map(|document| document.path.clone()),
            launches,
            device: self.value("device", &keys.device, Selector::from_str)?,
            buffers: self.arguments(&keys.buffers.0)?,
            takes_inputs: false,
            seed: self.value("seed", &keys.seed, &any_number)?.unwrap_or(0),
            checks_recorded: (recorded.as_ref()).is_some_and(|it| it.keys.no_result.is_none()),
            recorded: recorded.map(Arc::new),
            max_bytes: (args.data.max_size).or(is_confined.then_some(DEFAULT_MAX_BYTES)),
            views: self.texts(&keys.view),
            poisons: self.texts(&keys.poison),
            prints: self.texts(&keys.print),
            saves: self.pairs(save, &keys.save, Self::output)?,
            expects: self.pairs(expect, &keys.expect, Self::located)?,
            ignores: self.texts(&keys.ignore),
            tolerance: Tolerance {
                rtol: (checks.rtol.or(tolerance("rtol", &keys.rtol)?)).unwrap_or(0.0),
                atol: (checks.atol.or(tolerance("atol", &keys.atol)?)).unwrap_or(0.0),
                ulp: (checks.ulp.or(self.value("ulp", &keys.ulp, &any_number)?)).unwrap_or(0),
            },
            timeout: Some(timeout).filter(|limit| !limit.is_zero()),
            emulation: Emulation {
                jobs: args.shape.jobs.or(jobs.and_then(|it| it.try_into().ok())),
                check: keys.check,
                profile: keys.profile,
                trace: checks.trace,
                // A sweep's supervisor answers Ctrl-C, and its workers just end.
                is_interruptible: !is_swept,
                // A sweep draws its own bar, and a trace would tear one.
                progress: (!is_swept && checks.trace.is_none())
                    .then_some(|done, total| progress::draw(done, total, "groups")),
            },
            notes: Vec::new(),
        };
        request.checks_recorded &= request.changed_inputs().is_empty();
        Ok(request)
    }

    fn launch(
        &self,
        position: usize,
        keys: &Launch,
        recorded: Option<&Recorded>,
    ) -> Result<LaunchRequest> {
        let (file, place) = match (self.document, &keys.file) {
            (None, _) => (self.named.into(), None),
            (Some(document), Some(file)) => {
                let place = format!("{}: launch {}", document.place(file), position + 1);
                let path = document.image(&self.text(file));
                (path.context(place.clone())?, Some(place))
            }
            (Some(document), None) => bail!(
                "{}: launch {} has no `file`; name the one that holds its kernel",
                document.path.display(),
                position + 1
            ),
        };
        if let Some(place) = &place {
            refuse_conflicts(keys, recorded.is_some()).context(place.clone())?;
        }
        let shared_size = |text: &str| match text {
            "max" => Ok(SharedSize::Max),
            _ => values::size(text).map(SharedSize::Bytes),
        };
        let (count, trips) = (whole_number(1, u32::MAX), whole_number(1, u64::MAX));
        let is_recorded = |key: &Option<Value>| {
            recorded.is_some() && key.as_ref().is_some_and(|value| value.offset.is_some())
        };
        let global = ("global", "SYMBOL=VALUE, such as scale=f32=2");
        let fallback = self.value("dyn-shared-fallback", &keys.dyn_shared_fallback, choice)?;
        Ok(LaunchRequest {
            file,
            place,
            kernel: keys.kernel.as_ref().map(|kernel| self.text(kernel)),
            arguments: self.arguments(&keys.args.0)?,
            params: keys.params.as_ref().map(|params| self.texts(params)),
            globals: self.pairs(global, &keys.global, Self::located)?,
            writes: recorded.and_then(|recorded| recorded.writes[position].clone()),
            overwritten: recorded.and_then(|recorded| recorded.overwritten[position].clone()),
            grid: self.value("grid", &keys.grid, dimensions)?,
            block: self.value("block", &keys.block, dimensions)?,
            cluster: self.value("cluster", &keys.cluster, dimensions)?,
            cooperative: keys.cooperative,
            dynamic_shared: self.value("dyn-shared", &keys.dyn_shared, shared_size)?,
            fallback: fallback.unwrap_or_default(),
            stack_bytes: self.value("stack", &keys.stack, values::size)?,
            attributes: keys.attributes,
            as_recorded: AsRecorded {
                block: is_recorded(&keys.block),
                shared: is_recorded(&keys.dyn_shared),
                all_keys: (recorded.and(self.document))
                    .is_some_and(|document| document.keys.launches[position] == *keys),
            },
            clauses: Clauses {
                num_teams: self.value("num-teams", &keys.num_teams, &count)?,
                thread_limit: self.value("thread-limit", &keys.thread_limit, &count)?,
                trip_count: self.value("trip-count", &keys.trip_count, trips)?,
            },
            launch_environment: self.value("launch-env", &keys.launch_env, choice)?,
            // What this process's variables say is not what the recorded program's said.
            variables: match recorded {
                Some(_) => Variables::default(),
                None => Variables::of_process(),
            },
        })
    }
}

/// Clap does this for the flags.
fn refuse_conflicts(keys: &Launch, is_recording: bool) -> Result<()> {
    let conflicts = [
        ("`grid` or `num-teams`", &keys.grid, &keys.num_teams),
        ("`grid` or `trip-count`", &keys.grid, &keys.trip_count),
        ("`block` or `thread-limit`", &keys.block, &keys.thread_limit),
    ];
    for (names, one, other) in conflicts {
        ensure!(one.is_none() || other.is_none(), "give {names}, not both");
    }
    ensure!(
        keys.params.is_none() || keys.args.is_empty(),
        "give `args` or `params`, not both"
    );
    ensure!(
        (keys.writes.is_none() && keys.overwritten.is_none()) || is_recording,
        "only a recording can have `writes` or `overwritten`"
    );
    Ok(())
}

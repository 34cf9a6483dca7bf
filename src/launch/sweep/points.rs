//! The points of a sweep, and the `{NAME}` that each replaces with its value.

use crate::launch::request::refuse_grouped_digits;
use crate::text::is_identifier;
use anyhow::{Context, Result, anyhow, ensure};
use serde::{Serialize, Serializer};

const POINT_LIMIT: usize = 100_000;

/// A value for each swept name. With no sweep it is empty.
#[derive(Clone, Debug, Default)]
pub struct Point(pub Vec<(String, String)>);

impl Point {
    pub fn substitute(&self, template: &str) -> String {
        (self.0.iter()).fold(template.into(), |text, (name, value)| {
            text.replace(&placeholder(name), value)
        })
    }

    /// Such as `B=64 S=1KiB`.
    pub fn label(&self) -> String {
        let pairs = self.0.iter().map(|(name, value)| format!("{name}={value}"));
        pairs.collect::<Vec<_>>().join(" ")
    }
}

impl Serialize for Point {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().cloned())
    }
}

fn placeholder(name: &str) -> String {
    format!("{{{name}}}")
}

/// Every combination of the values in `sweeps`, the last one varying fastest. `templates` are all
/// the texts in which names will be replaced, and `saves` are the values of `--save` among them.
pub fn points(sweeps: &[String], templates: &[String], saves: &[String]) -> Result<Vec<Point>> {
    let mut points = vec![Point::default()];
    for sweep in sweeps {
        let (name, values) = (sweep
            .split_once('=')
            .filter(|(name, _)| is_identifier(name)))
        .with_context(|| {
            format!("--sweep {sweep}: write it as NAME=a,b,c, such as B=64,128,256")
        })?;
        refuse_grouped_digits(values).map_err(|why| anyhow!("--sweep {name}: {why}"))?;
        let values: Vec<_> = values.split(',').map(str::trim).collect();
        ensure!(!values.contains(&""), "--sweep {sweep}: a value is empty");
        ensure!(
            points[0].0.iter().all(|(other, _)| other != name),
            "--sweep names {name} twice; list its values once"
        );
        let count = points.len().saturating_mul(values.len());
        ensure!(
            count <= POINT_LIMIT,
            "the sweep has {count} points or more, and the limit is {POINT_LIMIT}; use fewer values"
        );

        // One sweep's values may hold the name of a later one.
        let placeholder = placeholder(name);
        ensure!(
            templates
                .iter()
                .chain(sweeps)
                .any(|text| text.contains(&placeholder)),
            "--sweep {name} changes nothing: put {placeholder} where its values go, as in --block {placeholder}"
        );
        for save in saves.iter().filter(|_| values.len() > 1) {
            ensure!(
                save.split_once('=')
                    .is_none_or(|(_, path)| path.contains(&placeholder)),
                "--save {save}: each point would overwrite the last; put {placeholder} in the file's name"
            );
        }
        let extended = |point: &Point, value: &str| {
            Point([&point.0[..], &[(name.into(), value.into())]].concat())
        };
        points = (points.iter())
            .flat_map(|point| values.iter().map(|value| extended(point, value)))
            .collect();
    }
    Ok(points)
}

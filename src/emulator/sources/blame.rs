//! Decides whose code an instruction is: the user's, a library's, or nobody's in particular.

use super::text::{SourceFile, SourceTexts, excerpt};
use crate::finding::Location;
use std::sync::Arc;

/// One of the functions that were inlined at an instruction, and the place in it.
#[derive(Clone, Default)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<Arc<SourceFile>>,
    /// `None` for code that the compiler made up, or merged from several lines.
    pub line: Option<u32>,
    /// Counted in bytes from 1.
    pub column: Option<u32>,
}

impl Frame {
    pub fn place(&self) -> Option<String> {
        Some(format!("{}:{}", self.file.as_ref()?.name, self.line?))
    }

    /// True for the installed headers of a compiler or an SDK, and for Python packages.
    pub fn is_library(&self) -> bool {
        let name = self.file.as_ref().map_or("", |file| &file.name);
        let is_installed = name.starts_with("/usr/") || name.starts_with("/opt/");
        // Wherever CUDA's toolkit lies, nvcc reaches its headers from its own folder.
        let name = name.replace('\\', "/");
        let is_cuda = name.contains("/bin/../")
            || name.contains("/targets/") && name.contains("-linux/include/");
        (is_installed || is_cuda) && name.contains("/include/")
            || name.contains("/lib/clang/")
            || name.contains("-packages/")
    }

    fn text<'a>(&self, texts: &'a mut SourceTexts) -> Option<&'a str> {
        texts.line(self.file.as_ref()?, self.line?)
    }

    /// The part of OpenMP's runtime that is at this place, if one is.
    ///
    /// That runtime has no debug information. Where it is inlined, its code gets the place of the call, which
    /// is the start of a directive or the name of an `omp_` function. With no text at hand, a directive
    /// shows by starting in the first column.
    fn openmp_runtime(&self, text: Option<&str>) -> Option<String> {
        let is_directive = text.map_or(self.column == Some(1), |text| {
            let squeezed = text.replace([' ', '\t'], "").to_ascii_lowercase();
            (["#pragmaomp", "!$omp"].iter()).any(|start| squeezed.starts_with(start))
        });
        if is_directive {
            return Some("the OpenMP runtime".into());
        }
        let (name, _) = text?
            .get(self.column?.checked_sub(1)? as usize..)?
            .split_once('(')?;
        let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        (is_name && name.starts_with("omp_")).then(|| name.into())
    }
}

/// All of a location but its `pc` and `near`. `frames` has the innermost first.
pub fn blame(frames: &[Frame], is_openmp: bool, texts: &mut SourceTexts) -> Location {
    let Some(own) = frames.first() else {
        return Location::default();
    };
    let is_users = |frame: &Frame| frame.place().is_some() && !frame.is_library();
    let user = frames.iter().position(is_users);
    let shown = &frames[user.unwrap_or(0)];
    let text = shown.text(texts);
    let (mut location, place) = (Location::default(), shown.place());
    location.text = text.and_then(excerpt);
    match user {
        None => (location.function, location.source) = (own.function.clone(), place),
        Some(0) => match own.openmp_runtime(text).filter(|_| is_openmp) {
            None => location.source = place,
            runtime => (location.function, location.called_from) = (runtime, place),
        },
        // A header's function, such as `atomicAdd`, does what the user's line asks for.
        Some(user) if frames[user - 1].is_library() => {
            location.function = frames[user - 1].function.clone();
            location.library_source = frames[..user].iter().find_map(Frame::place);
            (location.source, location.called_from) = (place.clone(), place);
        }
        Some(_) => (location.function, location.called_from) = (own.function.clone(), place),
    }
    location
}

#[cfg(test)]
mod tests {
    use super::*;

    const USER: &str = "#pragma omp single\n  x[omp_get_thread_num()] = 1;\n";

    fn frame(function: &str, name: &str, line: u32, column: u32) -> Frame {
        let file = SourceFile {
            name: name.into(),
            embedded: (name == "a.c").then(|| USER.into()),
            ..SourceFile::default()
        };
        Frame {
            function: Some(function.into()),
            file: Some(file.into()),
            line: Some(line).filter(|&line| line > 0),
            column: Some(column),
        }
    }

    /// The source, the function and the caller, with `-` for none.
    fn said(frames: &[Frame]) -> String {
        let found = blame(frames, true, &mut SourceTexts::new(None));
        let parts = [found.source, found.function, found.called_from];
        parts.map(|part| part.unwrap_or("-".into())).join(" | ")
    }

    #[test]
    fn only_the_users_own_code_has_the_users_line() {
        let user = |line, column| frame("k", "a.c", line, column);
        assert_eq!(said(&[user(2, 27)]), "a.c:2 | - | -");
        assert_eq!(said(&[user(1, 1)]), "- | the OpenMP runtime | a.c:1");
        assert_eq!(said(&[user(2, 5)]), "- | omp_get_thread_num | a.c:2");
        assert_eq!(
            said(&[frame("k", "lost.c", 9, 1)]),
            "- | the OpenMP runtime | lost.c:9"
        );
        assert_eq!(said(&[user(0, 0)]), "- | k | -");
        assert_eq!(
            said(&[frame("helper", "a.c", 0, 0), user(2, 3)]),
            "- | helper | a.c:2"
        );
    }

    #[test]
    fn a_header_is_named_by_the_function_that_the_user_called() {
        let header = |function| frame(function, "/opt/rocm/include/h.h", 7, 3);
        let frames = [
            header("inner"),
            header("atomicAdd"),
            frame("k", "a.c", 2, 3),
        ];
        assert_eq!(said(&frames), "a.c:2 | atomicAdd | a.c:2");
        assert_eq!(said(&frames[..2]), "/opt/rocm/include/h.h:7 | inner | -");
    }
}

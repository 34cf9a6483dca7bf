//! Random statements. Each simple one is a line that can be deleted without making the program
//! undefined, which lets a line-based reducer shrink a failure.

use super::program::{Array, Generator, Variable};
use super::types::Type;

/// Where a statement stands.
#[derive(Clone, Copy)]
pub struct Place {
    /// Levels of control flow that may still open.
    pub nesting: usize,
    pub in_loop: bool,
    /// Every thread of the group gets here together.
    pub converged: bool,
}

/// Operations whose result does not depend on the order of the threads.
pub const COMMUTING_ATOMICS: [&str; 7] = ["add", "sub", "or", "xor", "and", "min", "max"];

impl Generator {
    pub fn statements(&mut self, count: usize, place: Place) {
        for _ in 0..count {
            self.uniform = self.rng.percent(self.uniform_percent);
            match self.rng.below(24) {
                0..=4 if place.nesting > 0 => self.control_flow(place),
                5 if place.in_loop => self.emit("if (<condition>) break;", "u32"),
                6 if place.in_loop => self.emit("if (<condition>) continue;", "u32"),
                7..=8 => self.array_store(),
                9..=10 if self.scope.in_kernel => self.memory_statement(),
                11..=13 if place.converged => self.collective(place),
                14 if self.rng.percent(30) => self.lines.push("CROWD_REGISTERS();".into()),
                _ => self.assignment(),
            }
        }
        self.uniform = false;
    }

    /// Adds a line from a pattern.
    pub fn emit(&mut self, pattern: &str, ty: impl ToString) {
        let depth = self.rng.between(0, 2);
        let line = self.fill(pattern, Type::named(&ty.to_string()), depth);
        self.lines.push(line);
    }

    fn assignment(&mut self) {
        let writable = self.scope.variables.iter().filter(|v| v.writable);
        let (alike, others): (Vec<_>, Vec<_>) =
            writable.cloned().partition(|v| v.uniform == self.uniform);
        let Variable { name, ty, .. } =
            self.rng
                .pick(if alike.is_empty() { &others } else { &alike });
        if ty.is_vector() && self.rng.percent(25) {
            let lanes = ty.lanes;
            self.emit(&format!("{name}[<u32> % {lanes}] = <x>;"), ty.element());
        } else {
            let depth = self.rng.pick(&[1, 1, 2, 2, 3]);
            let value = self.expression(ty, depth);
            self.lines.push(format!("{name} = {value};"));
        }
        if self.rng.percent(75) {
            self.observe(&name, ty);
        }
    }

    /// Mixes a value into the thread's hash, so that overwriting it later hides nothing.
    pub fn observe(&mut self, value: &str, ty: Type) {
        if ty.is_vector() {
            let lane = self.rng.below(ty.lanes);
            return self.observe(&format!("{value}[{lane}]"), ty.element());
        }
        let bits = if ty.is_float() {
            format!("bits_{ty}({value})")
        } else {
            value.into()
        };
        let word = if ty.bits == 64 {
            format!("fold({bits})")
        } else {
            bits
        };
        self.lines.push(format!("hash = mix(hash, {word});"));
    }

    fn block(&mut self, place: Place) {
        let count = self.rng.between(1, 3);
        self.statements(count, place);
    }

    fn control_flow(&mut self, outer: Place) {
        let place = Place {
            nesting: outer.nesting - 1,
            converged: false,
            ..outer
        };
        let looping = Place {
            in_loop: true,
            ..place
        };
        let name = self.fresh_name("n");
        // Clang 22 can give a vector the value from another case of a switch.
        let kinds = if self.has_vectors() { 6 } else { 8 };
        match self.rng.below(kinds) {
            0..=2 => {
                self.emit("if (<condition>) {", "u32");
                self.block(place);
                if self.rng.percent(50) {
                    self.lines.push("} else {".into());
                    self.block(place);
                }
            }
            3..=4 => {
                let uniform = self.uniform;
                let head =
                    format!("for (u32 {name} = 0, end = <x> % 6; {name} < end; {name}++) {{");
                self.emit(&head, "u32");
                self.scope
                    .variables
                    .push(Variable::read_only(&name, uniform));
                self.block(looping);
                self.scope.variables.pop();
            }
            5 => {
                // A jump into a loop, which makes the control flow irreducible.
                self.emit(
                    &format!("{{ u32 {name} = <x> % 4; if (<condition>) goto {name}_in;"),
                    "u32",
                );
                self.lines.push(format!("while ({name}-- > 0) {{"));
                self.block(looping);
                self.lines.push(format!("{name}_in:;"));
                self.block(looping);
                self.lines.push("}".into());
            }
            _ => {
                self.emit("switch (<x> % 8) {", "u32");
                let mut label = 0;
                while label < 6 {
                    self.lines.push(format!("case {label}:;"));
                    self.statements(1, place);
                    if self.rng.percent(70) {
                        self.lines.push("break;".into());
                    }
                    label += self.rng.between(1, 4);
                }
                self.lines.push("default:;".into());
                self.statements(1, place);
            }
        }
        self.lines.push("}".into());
    }

    fn array_store(&mut self) {
        let private: Vec<_> = self
            .scope
            .arrays
            .iter()
            .filter(|a| a.private)
            .cloned()
            .collect();
        if private.is_empty() {
            return self.assignment();
        }
        let Array {
            name, ty, length, ..
        } = self.rng.pick(&private);
        let half = length / 2;
        let pattern = match self.rng.below(8) {
            0 => format!(
                "__builtin_memmove({name} + <u32> % {half}, {name} + <u32> % {half}, sizeof *{name} * {half});"
            ),
            1 if !ty.is_float() => {
                format!("__builtin_memset({name}, <u8>, <u32> % sizeof {name});")
            }
            2 => format!("{name}[<u32> % {length}] += <x>;"),
            _ => format!("{name}[<u32> % {length}] = <x>;"),
        };
        self.emit(&pattern, ty);
    }

    /// Works on the cells that each thread has to itself in private, shared and global memory.
    fn memory_statement(&mut self) {
        let Some(ty) = self.cell_type else {
            return self.contended_atomic();
        };
        let shared = "own_shared + thread";
        let flat = format!("(<condition> ? ({ty} *)({shared}) : ({ty} *)own_global)");
        let atomic = !ty.is_vector() && self.rng.percent(55);
        let pointer = match self.rng.below(5) {
            0 => shared.to_owned(),
            1 => "own_global".to_owned(),
            2 => flat,
            3 if !atomic => format!("(<condition> ? own_private + <u32> % 2 : {flat})"),
            3 => shared.to_owned(),
            _ => return self.contended_atomic(),
        };
        let order = self.rng.pick(&["RELAXED", "RELAXED", "__ATOMIC_SEQ_CST"]);
        let operation = if !atomic {
            self.rng
                .pick(&["old = *p; *p = <x>;", "old = *p += <x>;"])
                .to_owned()
        } else if ty.is_float() {
            format!("old = __atomic_fetch_add(p, <x>, {order});")
        } else {
            match self.rng.below(5) {
                0 => format!("old = __atomic_exchange_n(p, <x>, {order});"),
                1 => format!(
                    "old = <condition> ? *p : <x>; __atomic_compare_exchange_n(p, &old, <x>, 0, {order}, RELAXED);"
                ),
                2 => {
                    format!("old = __atomic_load_n(p, {order}); __atomic_store_n(p, <x>, {order});")
                }
                _ => {
                    let name = self.rng.pick(&COMMUTING_ATOMICS);
                    format!("old = __atomic_fetch_{name}(p, <x>, {order});")
                }
            }
        };
        self.emit(&format!("{{ __auto_type p = {pointer}; {operation} }}"), ty);
        self.observe("old", ty);
    }

    /// Many threads update one counter, each counter with one operation.
    fn contended_atomic(&mut self) {
        let Some(ty) = self.counter_type else {
            return self.assignment();
        };
        let slot = self.rng.below(COMMUTING_ATOMICS.len());
        let name = COMMUTING_ATOMICS[slot];
        let counters = self.rng.pick(&["shared_counters", "global_counters"]);
        let copy = self.rng.pick(&["0", "<u32> % 2"]);
        // An update by a constant 0 would become a plain load, which looks like a race.
        let varying = self.rng.pick(&["id", "group"]);
        let cell = format!("{counters} + {slot} * 2 + {copy}");
        self.emit(
            &format!("__atomic_fetch_{name}({cell}, <x> ^ {varying}, RELAXED);"),
            ty,
        );
    }

    /// What all threads of a group must do together.
    fn collective(&mut self, place: Place) {
        let shared: Vec<_> = self
            .scope
            .arrays
            .iter()
            .filter(|a| a.shared)
            .cloned()
            .collect();
        match self.rng.below(6) {
            0 if place.nesting > 0 => {
                let name = self.fresh_name("round");
                self.lines.push(format!(
                    "for (u32 {name} = 0; {name} < 2 + group % 2; {name}++) {{"
                ));
                self.block(Place {
                    nesting: place.nesting - 1,
                    ..place
                });
                self.lines.push("}".into());
            }
            1 if self.threads.is_multiple_of(32) => {
                self.emit("hash = mix(hash, shuffle(<x>, <x>));", "u32");
            }
            2 if self.threads.is_multiple_of(32) => {
                self.emit("hash = mix(hash, ballot(<condition>));", "u32");
            }
            _ if !shared.is_empty() => {
                let Array {
                    name, ty, length, ..
                } = self.rng.pick(&shared);
                let slot = match self.rng.below(3) {
                    0 => format!("{} - thread", length - 1),
                    1 => format!("(thread + {}) % {length}", self.rng.below(length)),
                    _ => "thread".into(),
                };
                let store = format!("barrier(); {name}[{slot}] = next; barrier();");
                self.emit(&format!("{{ <T> next = <x>; {store} }}"), ty);
                self.observe(&format!("{name}[(thread * 5 + 1) % {length}]"), ty);
            }
            _ => self.assignment(),
        }
    }
}

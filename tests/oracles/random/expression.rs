//! Random expressions. None has a side effect, so the order of evaluation cannot matter.

use super::patterns;
use super::program::Generator;
use super::types::{Kind, SCALARS, Type};
use crate::inputs;

/// Clang 22 merges a product into such a conversion and loses the sign of a zero, so 0 is added in
/// between.
fn narrows_to_half(from: Type, to: Type) -> bool {
    from.is_float() && to.is_float() && from.bits > 16 && to.bits == 16
}

impl Generator {
    /// An expression of exactly this type, safe to use as an operand.
    pub fn expression(&mut self, ty: Type, depth: usize) -> String {
        if depth == 0 || self.rng.percent(8) {
            return self.leaf(ty);
        }
        let inner = match self.rng.below(20) {
            0..=2 => self.conversion(ty, depth - 1),
            3 => self.fill("<condition> ? <x> : <x>", ty, depth - 1),
            4..=5 => self.element_of_array(ty, depth - 1),
            6 if !self.scope.functions.is_empty() => self.call(ty),
            _ => {
                let pattern = self.rng.pick(match (ty.is_float(), ty.is_vector()) {
                    (false, false) => patterns::INTEGER,
                    (true, false) => patterns::FLOAT,
                    (false, true) => patterns::INTEGER_VECTOR,
                    (true, true) => patterns::FLOAT_VECTOR,
                });
                self.fill(pattern, ty, depth - 1)
            }
        };
        format!("(({ty})({inner}))")
    }

    pub fn condition(&mut self, depth: usize) -> String {
        let ty = self.some_type().element();
        let choices = if depth > 0 && self.rng.percent(30) {
            patterns::COMPOUND_CONDITION
        } else if ty.is_float() {
            patterns::FLOAT_CONDITION
        } else {
            patterns::INTEGER_CONDITION
        };
        let pattern = self.rng.pick(choices);
        format!("({})", self.fill(pattern, ty, depth.saturating_sub(1)))
    }

    /// Replaces each `<name>` of a pattern whose operands have type `ty`.
    pub fn fill(&mut self, pattern: &str, ty: Type, depth: usize) -> String {
        let repeated = [self.leaf(ty), self.leaf(ty)];
        let mut pieces = pattern.split('<');
        let mut text = pieces.next().unwrap().to_owned();
        for piece in pieces {
            let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric());
            match piece.split_once('>').filter(|(name, _)| is_name(name)) {
                Some(("a", rest)) => text += &format!("{}{rest}", repeated[0]),
                Some(("b", rest)) => text += &format!("{}{rest}", repeated[1]),
                Some((name, rest)) => text += &(self.hole(name, ty, depth) + rest),
                None => text += &format!("<{piece}"),
            }
        }
        text
    }

    /// `<a>` and `<b>` are left to `fill`: each is one value, however often it appears.
    fn hole(&mut self, name: &str, ty: Type, depth: usize) -> String {
        let depth = if self.rng.percent(35) { 0 } else { depth };
        match name {
            "x" => self.expression(ty, depth),
            "condition" => self.condition(depth),
            "constant" => self.constant(ty),
            "integer" => self.expression(ty.unsigned(), depth),
            "T" => ty.to_string(),
            "U" => ty.unsigned().to_string(),
            "wide" => Type {
                bits: ty.bits * 2,
                ..ty
            }
            .to_string(),
            "bits" => ty.bits.to_string(),
            "shift" => self.rng.below(ty.bits as usize).to_string(),
            "small" => self.rng.between(1, 4).to_string(),
            "compare" => self.rng.pick(&["<", "<=", ">", ">=", "==", "!="]).into(),
            // Both kinds of NaN or neither.
            "classes" => (self.rng.below(256) << 2 | self.rng.pick(&[0, 3])).to_string(),
            "fma" if ty.bits == 16 => format!("FMA_HALVES({ty}, f64x{}, ", ty.lanes),
            "fma" => "__builtin_elementwise_fma(".into(),
            type_name => self.expression(Type::named(type_name), depth),
        }
    }

    pub fn constant(&mut self, ty: Type) -> String {
        if ty.is_vector() {
            let count = self.rng.pick(&[1, ty.lanes]);
            let lanes: Vec<_> = (0..count).map(|_| self.constant(ty.element())).collect();
            return match &lanes[..] {
                [all] => format!("(({ty}){all})"),
                _ => format!("(({ty}){{{}}})", lanes.join(", ")),
            };
        }
        let value = if ty.is_float() {
            inputs::float
        } else {
            inputs::integer
        };
        format!("({})", ty.literal(value(&mut self.rng, ty.bits)))
    }

    /// A value from the input tables, the same in every thread of a group if `uniform`.
    pub fn input(&mut self, ty: Type, uniform: bool) -> String {
        let id = if uniform { "group" } else { "id" };
        let (stride, offset) = (self.rng.pick(&[1, 1, 3, 7]), self.rng.below(512));
        format!("LOAD({ty}, {}, {id} * {stride} + {offset})", ty.pool())
    }

    fn leaf(&mut self, ty: Type) -> String {
        if self.rng.percent(14) {
            return self.constant(ty);
        }
        let uniform = self.uniform || self.rng.percent(12);
        let usable = self
            .scope
            .variables
            .iter()
            .filter(|v| v.uniform || !uniform);
        let usable: Vec<_> = usable.cloned().collect();
        let exact: Vec<_> = usable.iter().filter(|v| v.ty == ty).collect();
        if !exact.is_empty() && self.rng.percent(85) {
            return self.rng.pick(&exact).name.clone();
        }
        if usable.is_empty() || ty.is_vector() || self.rng.percent(40) {
            return self.input(ty, uniform);
        }
        let variable = self.rng.pick(&usable);
        self.convert(variable.name, variable.ty, ty)
    }

    /// Turns a value of any type into a scalar, or into a vector of equal lanes.
    pub fn convert(&mut self, value: String, from: Type, to: Type) -> String {
        if from == to {
            value
        } else if from.is_vector() {
            let lane = format!("({value})[{}]", self.rng.below(from.lanes));
            self.convert(lane, from.element(), to)
        } else if to.is_vector() {
            format!("(({to}){})", self.convert(value, from, to.element()))
        } else if narrows_to_half(from, to) {
            format!("(({to})({value} + 0))")
        } else if !from.is_float() || to.is_float() {
            format!("(({to}){value})")
        } else if self.rng.percent(30) {
            format!("(({to})bits_{from}({value}))")
        } else {
            format!("TO_INTEGER({to}, {from}, ({value}))")
        }
    }

    fn conversion(&mut self, to: Type, depth: usize) -> String {
        if to.is_vector() {
            return self.vector_conversion(to, depth);
        }
        let from = if self.rng.percent(50) {
            self.some_type()
        } else {
            Type::named(self.rng.pick(&SCALARS))
        };
        let value = self.expression(from, depth);
        if from.is_vector() && self.rng.percent(50) {
            let lane = self.fill("<u32>", to, 0);
            return self.convert(
                format!("{value}[{lane} % {}]", from.lanes),
                from.element(),
                to,
            );
        }
        if from.is_vector() && !from.is_float() && matches!(from.bytes(), 2 | 4 | 8) {
            let whole = Type {
                kind: Kind::Unsigned,
                bits: from.bytes() as u32 * 8,
                lanes: 1,
            };
            return self.convert(format!("BIT_CAST({whole}, {value})"), whole, to);
        }
        self.convert(value, from, to)
    }

    fn vector_conversion(&mut self, to: Type, depth: usize) -> String {
        match self.rng.below(3) {
            0 => {
                let lanes: Vec<_> = (0..to.lanes).map(|_| self.leaf(to.element())).collect();
                format!("({to}){{{}}}", lanes.join(", "))
            }
            1 => {
                let lanes = (0..to.lanes).map(|_| self.rng.below(to.lanes * 2).to_string());
                let lanes = lanes.collect::<Vec<_>>().join(", ");
                self.fill(
                    &format!("__builtin_shufflevector(<x>, <x>, {lanes})"),
                    to,
                    depth,
                )
            }
            _ => {
                // A float may not fit an integer, so integers come from integers only.
                let sources = if to.is_float() {
                    &SCALARS[..]
                } else {
                    &SCALARS[..8]
                };
                let from = Type {
                    lanes: to.lanes,
                    ..Type::named(self.rng.pick(sources))
                };
                let value = self.expression(from, depth);
                let zero = if narrows_to_half(from, to) {
                    " + 0"
                } else {
                    ""
                };
                format!("__builtin_convertvector({value}{zero}, {to})")
            }
        }
    }

    fn element_of_array(&mut self, ty: Type, depth: usize) -> String {
        if self.scope.arrays.is_empty() {
            return self.fill(&format!("LOAD(<T>, {}, <u32>)", ty.pool()), ty, depth);
        }
        let array = self.rng.pick(&self.scope.arrays);
        let index = self.fill("<u32>", ty, depth);
        // Neighbours, which the compiler can fetch with one instruction.
        let element = if array.length > 4 && self.rng.percent(30) {
            let (name, base) = (&array.name, format!("{index} % {}", array.length - 4));
            format!(
                "({name}[{base}] + {name}[{base} + {}])",
                self.rng.between(1, 4)
            )
        } else {
            format!("{}[{index} % {}]", array.name, array.length)
        };
        self.convert(format!("(({}){element})", array.ty), array.ty, ty)
    }

    fn call(&mut self, ty: Type) -> String {
        let function = self.rng.pick(&self.scope.functions);
        let callee = self.fill(&function.callee, ty, 0);
        let depth = self.fill("<u32> % 4", ty, 0);
        let arguments: Vec<_> = function
            .parameters
            .iter()
            .map(|&ty| self.leaf(ty))
            .collect();
        let arguments = arguments.join(", ");
        let arguments = match &function.packed_in {
            Some(structure) => format!("({structure}){{{arguments}}}"),
            None => arguments,
        };
        let call = format!("{callee}((const Inputs *)in, id, group, {depth}, {arguments})");
        self.convert(call, function.result, ty)
    }
}

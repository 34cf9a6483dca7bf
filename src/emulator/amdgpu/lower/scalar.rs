//! Scalar arithmetic in the SOP1, SOP2, SOPC and SOPK encodings.

use super::chain::{Operand, Part, Place, ResultModifiers};
use super::operand::relative_indices;
use super::vector::general_form;
use super::{Lowered, Translator, Unsupported, unsupported};
use crate::emulator::amdgpu::alu::scalar::{self, Operation};
use crate::emulator::amdgpu::decode::Format;
use crate::emulator::engine::instruction::{Role, Use};
use crate::emulator::engine::lanes::Type;
use crate::emulator::engine::scalar::{Function, Operands, function};
use crate::emulator::engine::wave::{Scalar, sgpr};

fn named(name: &str) -> Lowered<Operation> {
    scalar::operation(name).ok_or(Unsupported::Opcode)
}

fn register(number: u8, wide: bool) -> Scalar {
    if wide {
        Scalar::pair(number)
    } else {
        Scalar::word(number)
    }
}

impl Translator<'_> {
    /// The second source is also copied to `saved`, which has as many words as the destination.
    fn apply(
        &mut self,
        function: Function,
        sources: [Scalar; 2],
        [destination, saved]: [u8; 2],
        words: u16,
    ) {
        let places = |first: u8| {
            [0, 1].map(|word| match u16::from(word) < words {
                true => first + word,
                false => sgpr::DISCARD,
            })
        };
        self.uses.write(Use::scalars(saved, words));
        self.uses.write(Use::scalars(destination, words));
        self.ops.push(function(Operands {
            sources,
            destination: places(destination),
            saved: places(saved),
        }));
    }

    pub(super) fn move_scalar(&mut self, source: Scalar, destination: u8, wide: bool) {
        self.uses.read(Use::scalar(source));
        self.apply(
            function(|value, _, scc| (value, scc)),
            [source; 2],
            [destination, sgpr::DISCARD],
            1 + u16::from(wide),
        );
    }

    pub(super) fn push_scalar(
        &mut self,
        operation: Operation,
        sources: [Scalar; 2],
        destination: u8,
    ) {
        self.push_saving(operation, sources, [destination, sgpr::DISCARD]);
    }

    /// See [`Self::apply`].
    fn push_saving(&mut self, operation: Operation, sources: [Scalar; 2], destinations: [u8; 2]) {
        for (source, kind) in sources.into_iter().zip(operation.sources) {
            if kind != Type::Unused {
                self.uses.read(Use::scalar(source));
            }
        }
        let scc = |is_used: bool| Use::scalars(sgpr::SCC, is_used.into());
        self.uses.read(scc(operation.reads_scc));
        self.apply(
            operation.function,
            sources,
            destinations,
            operation.result.words(),
        );
        self.uses.write(scc(operation.writes_scc));
    }

    pub(super) fn scalar_alu(&mut self) -> Lowered {
        let name = self.bare_name();
        let destination = self.scalar_register(self.field(22, 16));
        let format = self.instruction.format;
        if destination == sgpr::M0 && format != Format::Sopc && self.mode.indexing.is_some() {
            return unsupported("M0 as its destination while registers are indexed");
        }
        if format == Format::Sopk {
            return self.with_constant(name, destination);
        }
        if name.contains("exec_b") {
            return self.update_exec(name, destination);
        }
        if name.starts_with("movrel") {
            return self.move_scalar_relative(name, destination);
        }
        if name.contains("_f16") || name.contains("_f32") {
            return self.scalar_float(name, destination);
        }
        let operation = named(name)?;
        let first = self.scalar(self.field(7, 0), operation.sources[0])?;
        let second = match format {
            Format::Sop1 => register(destination, operation.sources[1].words() == 2),
            _ => self.scalar(self.field(15, 8), operation.sources[1])?,
        };
        self.push_scalar(operation, [first, second], destination);
        Ok(())
    }

    /// SOPK: the same operations, on the destination and a 16-bit constant.
    fn with_constant(&mut self, name: &str, destination: u8) -> Lowered {
        let constant = match name.ends_with("u32") {
            true => self.field(15, 0),
            false => self.instruction.signed_field(15, 0) as u32,
        };
        let constant = Scalar::constant(constant.into());
        let own = self.scalar(self.field(22, 16), Type::U32)?;
        let (operation, sources) = match name {
            "movk_i32" => (named("mov_b32")?, [constant, own]),
            "cmovk_i32" => (named("cmov_b32")?, [constant, own]),
            _ => (named(&name.replacen("k_", "_", 1))?, [own, constant]),
        };
        self.push_scalar(operation, sources, destination);
        Ok(())
    }

    /// `saveexec` keeps the old EXEC in the destination, and `wrexec` the new one.
    fn update_exec(&mut self, name: &str, destination: u8) -> Lowered {
        let operation = named(&name.replace("_saveexec", "").replace("_wrexec", ""))?;
        let wide = operation.result.words() == 2;
        let exec = register(sgpr::EXEC, wide);
        let source = self.scalar(self.field(7, 0), operation.result)?;
        if name.contains("wrexec") {
            self.push_scalar(operation, [source, exec], sgpr::EXEC);
            self.move_scalar(exec, destination, wide);
            return Ok(());
        }
        self.push_saving(operation, [source, exec], [sgpr::EXEC, destination]);
        Ok(())
    }

    fn move_scalar_relative(&mut self, name: &str, destination: u8) -> Lowered {
        let wide = name.ends_with("b64");
        let source = self.scalar(self.field(7, 0), if wide { Type::U64 } else { Type::U32 })?;
        let [from, to] = relative_indices(name, 0..sgpr::VCC.into());
        let read = Use::scalar(source).indexed(from);
        let write = Use::scalars(destination, 1 + u16::from(wide)).indexed(to);
        let reads = [
            read.clone(),
            Use::scalars(sgpr::M0, 1).with_role(Role::Address),
        ];
        let writes = [write.clone()];
        self.custom(&reads, &writes, move |wave| {
            let value = match read.resolve(wave).next() {
                Some(first) => wave.pair(first as u8),
                None => wave.read(source),
            };
            if let Some(first) = write.resolve(wave).next() {
                wave.write(first as u8, wide, value);
            }
        });
        Ok(())
    }

    fn scalar_float(&mut self, name: &str, destination: u8) -> Lowered {
        let (general, third) = general_form(&name.replace("cvt_hi_", "cvt_"));
        let operation = self.operation(&general, false)?;
        let mut operands =
            [self.field(7, 0), self.field(15, 8), 0].map(|code| Operand::from(Place::Code(code)));
        third.arrange(
            &mut operands,
            Place::Uniform(Scalar::word(destination)).into(),
        );
        if name.starts_with("cvt_hi_") {
            operands[0].part = Part::half(true);
        }
        self.on_one_lane(
            operation,
            &operands,
            ResultModifiers::default(),
            destination,
        )
    }
}

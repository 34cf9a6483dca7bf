//! Vector arithmetic in the VOP1, VOP2, VOPC, VOP3 and VOPD encodings, with SDWA.

use super::chain::{Masks, Operand, Part, Place, ResultModifiers};
use super::operand::FIRST_VGPR;
use super::{Lowered, Translator, Unsupported, unsupported};
use crate::emulator::amdgpu::alu::{Variant, vector_operation};
use crate::emulator::amdgpu::decode::{DPP8, DPP8_FETCH_INACTIVE, DPP16, Format, LITERAL, SDWA};
use crate::emulator::engine::instruction::{Role, Use};
use crate::emulator::engine::lanes::{Operation, Type};
use crate::emulator::engine::row::{RowId, row};
use crate::emulator::engine::wave::{Mode, sgpr};

/// Where the third source of a two-source encoding comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Third {
    Encoded,
    Destination,
    Literal,
    /// The literal is the second source, and the encoded second source is the third.
    Displaced,
}

/// The three-source operation that an accumulating or constant-taking mnemonic stands for.
pub fn general_form(name: &str) -> (String, Third) {
    let (stem, rest) = name.split_once('_').unwrap_or((name, ""));
    let (stem, third) = match stem {
        "mac" => ("mad", Third::Destination),
        "fmac" => ("fma", Third::Destination),
        "madak" | "fmaak" => (&stem[..3], Third::Literal),
        "madmk" | "fmamk" => (&stem[..3], Third::Displaced),
        "dot2c" | "dot2acc" | "dot4c" | "dot8c" => (&stem[..4], Third::Destination),
        "cvt" if rest == "pkaccum_u8_f32" => return ("cvt_pk_u8_f32".into(), Third::Destination),
        _ => (stem, Third::Encoded),
    };
    (format!("{stem}_{rest}"), third)
}

impl Third {
    pub fn arrange(self, operands: &mut [Operand; 3], destination: Operand) {
        let literal = Place::Code(LITERAL).into();
        match self {
            Self::Encoded => {}
            Self::Destination => operands[2] = destination,
            Self::Literal => operands[2] = literal,
            Self::Displaced => *operands = [operands[0], literal, operands[1]],
        }
    }
}

/// An instruction's operands, whatever their encoding.
pub struct Fields {
    pub operands: [Operand; 3],
    /// A register number.
    pub destination: u32,
    pub part: Part,
    /// True if the bits outside `part` stay as they were.
    preserves: bool,
    pub modifiers: ResultModifiers,
    pub masks: Masks,
}

impl Translator<'_> {
    pub(super) fn variant(&self, clamp: bool) -> Variant {
        Variant {
            isa: self.isa,
            clamp,
            ieee: self.mode.has(Mode::IEEE),
            clamps_overflow: self.mode.has(Mode::FP16_OVERFLOW),
            signed: [self.bit(61), self.bit(62)],
            rounding: self.mode.rounding(),
            truth_table: (self.field(60, 59) << 6 | self.field(10, 8) << 3 | self.field(63, 61))
                as u8,
        }
    }

    pub(super) fn operation(&self, name: &str, clamp: bool) -> Lowered<Operation> {
        vector_operation(name, self.variant(clamp)).ok_or(Unsupported::Opcode)
    }

    pub(super) fn first_source_code(&self) -> u32 {
        match self.instruction.format {
            Format::Vop3 | Format::Vop3p => self.field(40, 32),
            _ => self.field(8, 0),
        }
    }

    pub(super) fn has_dpp(&self) -> bool {
        matches!(self.first_source_code(), DPP16 | DPP8 | DPP8_FETCH_INACTIVE)
    }

    /// The function of one lane that is called `name`, and its operands as this instruction encodes them.
    pub(super) fn arithmetic(&self, name: &str) -> Lowered<(Operation, Third, Fields)> {
        let is_long = self.instruction.format == Format::Vop3;
        let is_sdwa = self.first_source_code() == SDWA && self.generation <= 10 && !is_long;
        let clamp = if is_long {
            self.bit(15)
        } else {
            is_sdwa && self.bit(45)
        };
        let (general, third) = general_form(name);
        let operation = self.operation(&general, clamp)?;
        let mut fields = match (is_long, is_sdwa) {
            (true, _) => self.long_fields(&operation)?,
            (_, true) => self.sdwa_fields(&operation)?,
            _ => self.short_fields(&operation),
        };
        if name.starts_with("bitop3") {
            // The truth table takes the place of these modifiers.
            fields.modifiers.scale = 0;
            for operand in &mut fields.operands {
                (operand.abs, operand.neg) = (false, false);
            }
        }
        Ok((operation, third, fields))
    }

    pub(super) fn vector_alu(&mut self) -> Lowered {
        let name = self.bare_name();
        if self.cross_lane(name)? {
            return Ok(());
        }
        if let Some(recoding) = self.recoding() {
            return self.recode(recoding);
        }
        if name == "pk_fmac_f16" {
            return self.packed_accumulate();
        }
        if let Some(name) = name.strip_prefix("s_") {
            let (operation, _, fields) = self.arithmetic(name)?;
            let destination = self.scalar_register(self.field(7, 0));
            return self.on_one_lane(operation, &fields.operands, fields.modifiers, destination);
        }
        let (operation, third, mut fields) = self.arithmetic(name)?;
        self.apply_indexing(&mut fields);
        if self.has_dpp() {
            self.permute_first_source(&mut fields, operation.sources[0].words())?;
        }
        if name.starts_with("mbcnt") {
            fields.operands[2] = Place::Row(row::LANE).into();
        }
        let writes_exec = name.starts_with("cmpx");
        if writes_exec && self.generation >= 10 {
            fields.masks.output = Some(sgpr::EXEC);
        }
        let mask = fields.masks.output;
        self.address_step = self.address_step(name, &fields);
        let destination = self.vgprs(fields.destination, operation.result.words());
        self.emit(operation, third, fields, destination)?;
        if let Some(mask) = mask.filter(|_| writes_exec && self.generation == 9) {
            self.move_scalar(self.lane_mask(mask), sgpr::EXEC, true);
        }
        Ok(())
    }

    /// Computes into `target`, which is the destination or a stand-in for it.
    fn emit(
        &mut self,
        operation: Operation,
        third: Third,
        mut fields: Fields,
        target: RowId,
    ) -> Lowered {
        let (kind, words) = (operation.result, operation.result.words());
        let old = self.vgprs(fields.destination, words);
        let accumulator = Operand {
            part: if operation.result.is_16_bit() {
                fields.part
            } else {
                Part::WHOLE
            },
            ..Place::Row(old).into()
        };
        third.arrange(&mut fields.operands, accumulator);
        let result = self.compute(operation, &fields.operands, fields.modifiers)?;
        if fields.part.bits < 32 {
            self.insert(result, fields.part, fields.preserves.then_some(old));
        }
        self.finish(target, words, fields.masks);
        let mut writes = self.uses.writes.iter_mut();
        if let Some(write) =
            writes.rfind(|write| write.is_vector() && write.registers.start == target)
        {
            write.kind = kind;
        }
        Ok(())
    }

    fn plain_fields(&self, operation: &Operation, codes: [u32; 3], destination: u32) -> Fields {
        // gfx9 clears the upper half after the 16-bit operations that gfx8 had.
        // Compilers count on the same from its three-way minimum, maximum and median of halves.
        let name = self.instruction.name;
        let clears =
            self.instruction.has_short_form || name.contains("_legacy_") || name.ends_with("3_f16");
        Fields {
            operands: codes.map(|code| Place::Code(code).into()),
            destination,
            part: if operation.result.is_16_bit() {
                Part::half(false)
            } else {
                Part::WHOLE
            },
            preserves: self.generation > 9 || !clears,
            modifiers: ResultModifiers::default(),
            masks: Masks {
                input: match operation.takes_mask {
                    true => self.lane_mask(sgpr::VCC),
                    false => Masks::EXEC.input,
                },
                output: operation.gives_mask.then_some(sgpr::VCC),
                ..Masks::EXEC
            },
        }
    }

    fn short_fields(&self, operation: &Operation) -> Fields {
        let first = if self.has_dpp() {
            FIRST_VGPR + self.field(39, 32)
        } else {
            self.field(8, 0)
        };
        let codes = [first, FIRST_VGPR + self.field(16, 9), 0];
        let mut fields = self.plain_fields(operation, codes, self.field(24, 17));
        if self.first_source_code() == DPP16 {
            for (operand, position) in fields.operands.iter_mut().zip([52, 54]) {
                (operand.neg, operand.abs) = (self.bit(position), self.bit(position + 1));
            }
        }
        // From gfx11 on, the top bit of a 16-bit operand's register number picks the half.
        if self.generation >= 11 {
            for ((operand, kind), code) in
                fields.operands.iter_mut().zip(operation.sources).zip(codes)
            {
                if kind.is_16_bit() && code >= FIRST_VGPR + 128 {
                    operand.place = Place::Code(code - 128);
                    operand.part = Part::half(true);
                }
            }
            if operation.result.is_16_bit() && fields.destination >= 128 {
                fields.destination -= 128;
                fields.part = Part::half(true);
            }
        }
        fields
    }

    fn sdwa_fields(&self, operation: &Operation) -> Lowered<Fields> {
        let part = |selector, signed| match selector {
            0..=3 => Ok(Part {
                signed,
                ..Part::unsigned(8 * selector, 8)
            }),
            4 | 5 => Ok(Part {
                signed,
                ..Part::half(selector == 5)
            }),
            6 => Ok(Part::WHOLE),
            _ => unsupported("SDWA selector 7"),
        };
        let code = |number, is_scalar| {
            if is_scalar {
                number
            } else {
                FIRST_VGPR + number
            }
        };
        let codes = [
            code(self.field(39, 32), self.bit(55)),
            code(self.field(16, 9), self.bit(63)),
            0,
        ];
        let mut fields = self.plain_fields(operation, codes, self.field(24, 17));
        for (operand, low) in fields.operands.iter_mut().zip([48, 56]) {
            operand.part = part(self.field(low + 2, low), self.bit(low + 3))?;
            (operand.neg, operand.abs) = (self.bit(low + 4), self.bit(low + 5));
        }
        if self.instruction.format == Format::Vopc {
            if self.bit(47) {
                fields.masks.output = Some(self.scalar_register(self.field(46, 40)));
            }
            return Ok(fields);
        }
        fields.modifiers = ResultModifiers {
            clamp: self.bit(45),
            scale: self.field(47, 46),
        };
        let unused_bits = self.field(44, 43);
        let selected = part(self.field(42, 40), unused_bits == 1)?;
        fields.preserves = selected.bits < 32 && unused_bits == 2;
        // Conversions to a pair have no destination selector.
        if selected.bits < 32 && operation.result.words() == 1 {
            fields.part = selected;
        }
        Ok(fields)
    }

    fn long_fields(&self, operation: &Operation) -> Lowered<Fields> {
        let first = if self.has_dpp() {
            FIRST_VGPR + self.field(71, 64)
        } else {
            self.field(40, 32)
        };
        let codes = [first, self.field(49, 41), self.field(58, 50)];
        let mut fields = self.plain_fields(operation, codes, self.field(7, 0));
        fields.modifiers = ResultModifiers {
            clamp: self.bit(15),
            scale: self.field(60, 59),
        };
        for (index, operand) in (0..).zip(&mut fields.operands) {
            operand.neg = self.bit(61 + index);
        }
        if operation.sources[2] == Type::Flag {
            fields.masks.input = self.scalar(codes[2], Type::Flag)?;
        }
        if operation.gives_mask && operation.result != Type::Unused {
            // The mask's register takes the place of the abs and op_sel bits.
            fields.masks.output = Some(self.scalar_register(self.field(14, 8)));
            return Ok(fields);
        }
        if operation.gives_mask {
            fields.masks.output = Some(self.scalar_register(self.field(7, 0)));
        }
        if matches!(self.bare_name(), "cvt_f32_fp8" | "cvt_f32_bf8") {
            let byte = self.field(11, 11) << 1 | self.field(12, 12);
            fields.operands[0].part = Part::unsigned(8 * byte, 8);
            return Ok(fields);
        }
        for ((index, operand), kind) in (0..).zip(&mut fields.operands).zip(operation.sources) {
            operand.abs = self.bit(8 + index);
            match self.bit(11 + index) {
                true if kind.is_16_bit() => operand.part = Part::half(true),
                true if kind.words() > 0 => return unsupported("op_sel on a whole register"),
                _ => {}
            }
        }
        match self.bit(14) {
            true if operation.result.is_16_bit() => {
                (fields.part, fields.preserves) = (Part::half(true), true);
            }
            true if operation.result != Type::Unused => {
                return unsupported("op_sel on a whole register");
            }
            _ => {}
        }
        Ok(fields)
    }

    /// gfx9 indexes registers through a mode in which M0 is added to chosen operands. This is what it adds
    /// to the three sources and to the destination.
    pub(super) fn register_indices(&mut self) -> [u32; 4] {
        let m0 = Use {
            bits: 0xf0ff,
            ..Use::scalars(sgpr::M0, self.mode.indexing.is_some().into())
        };
        self.uses.read(m0.with_role(Role::Address));
        let indexing = u32::from(self.mode.indexing.unwrap_or(0));
        [12, 13, 14, 15].map(|bit| (indexing & 0xff) * (indexing >> bit & 1))
    }

    fn apply_indexing(&mut self, fields: &mut Fields) {
        let indices = self.register_indices();
        for (operand, index) in fields.operands.iter_mut().zip(indices) {
            if let Place::Code(code @ FIRST_VGPR..) = &mut operand.place {
                *code += index;
            }
        }
        fields.destination += indices[3];
    }

    /// The mnemonic, the source codes and the destination's number of each operation of a pair.
    pub(super) fn dual_halves(&self) -> [(&'static str, [u32; 3], u32); 2] {
        let (name, first_destination) = (self.instruction.name, self.field(63, 56));
        let second_destination = self.field(55, 49) << 1 | !first_destination & 1;
        let codes = |low| {
            [
                self.field(low + 8, low),
                FIRST_VGPR + self.field(low + 16, low + 9),
                0,
            ]
        };
        [
            (name, codes(0), first_destination),
            (
                self.instruction.partner.unwrap_or(name),
                codes(32),
                second_destination,
            ),
        ]
    }

    /// Two operations that read all their sources before either writes.
    pub(super) fn dual(&mut self) -> Lowered {
        let halves @ [
            (.., first_destination),
            (_, second_codes, second_destination),
        ] = self.dual_halves();
        let destination = self.vgprs(first_destination, 1);
        let is_read_later = second_codes.contains(&(FIRST_VGPR + first_destination));
        let held = if is_read_later {
            self.temporary(1)
        } else {
            destination
        };
        let targets = [held, self.vgprs(second_destination, 1)];
        for ((name, codes, number), target) in halves.into_iter().zip(targets) {
            let (general, third) = general_form(name.trim_start_matches("v_dual_"));
            let operation = self.operation(&general, false)?;
            let fields = self.plain_fields(&operation, codes, number);
            self.emit(operation, third, fields, target)?;
        }
        if is_read_later {
            self.copy(held, destination);
        }
        Ok(())
    }

    /// Runs a vector operation on scalar sources, for the scalar unit's floating point.
    pub(super) fn on_one_lane(
        &mut self,
        operation: Operation,
        operands: &[Operand; 3],
        modifiers: ResultModifiers,
        destination: u8,
    ) -> Lowered {
        let (kind, gives_mask) = (operation.result, operation.gives_mask);
        self.compute(operation, operands, modifiers)?;
        let result = self.temporary(1);
        let masks = Masks {
            enable: sgpr::FIRST_LANE,
            output: gives_mask.then_some(sgpr::SCC),
            ..Masks::EXEC
        };
        self.finish(result, kind.words(), masks);
        if !gives_mask {
            let kept = if kind.is_16_bit() { 0xffff } else { u32::MAX };
            self.custom(&[], &[Use::scalars(destination, 1)], move |wave| {
                let value = wave.lane(result, 0) & kept;
                wave.set_word(destination, value);
            });
        }
        Ok(())
    }
}

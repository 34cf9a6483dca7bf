//! The names that PTX itself has, and those that a function declares.

use crate::emulator::ptx::syntax::{RegisterId, Symbol};
use crate::emulator::ptx::types::Ty;
use anyhow::{Result, ensure};
use foldhash::HashMap;

const MAX_SCOPE_DEPTH: usize = 256;

/// Those of PTX 9.0, whether or not the emulator runs them.
const INSTRUCTIONS: &str = "abs activemask add addc alloca and applypriority atom bar barrier bfe bfi bfind bmsk bra \
    brev brkpt brx call clusterlaunchcontrol clz cnot copysign cos cp createpolicy cvt cvta discard div dp2a dp4a \
    elect ex2 exit fence fma fns getctarank griddepcontrol isspacep istypep ld ldmatrix ldu lg2 lop3 mad mad24 madc \
    mapa match max mbarrier membar min mma mov movmatrix mul mul24 multimem nanosleep neg not or pmevent popc \
    prefetch prefetchu prmt rcp red redux rem ret rsqrt sad selp set setmaxnreg setp shf shfl shl shr sin slct sqrt \
    st stackrestore stacksave stmatrix sub subc suld suq sured sust szext tanh tcgen05 tensormap testp tex tld4 trap \
    txq vabsdiff vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vote vset \
    vset2 vset4 vshl vshr vsub vsub2 vsub4 wgmma wmma xor";

/// Special registers with an `x`, a `y` and a `z`.
const TRIPLES: &str = "tid ntid ctaid nctaid clusterid nclusterid cluster_ctaid cluster_nctaid";
/// The others, without the numbers that some end in.
const SPECIALS: &str = "laneid warpid nwarpid smid nsmid gridid is_explicit_cluster cluster_ctarank cluster_nctarank \
    lanemask_eq lanemask_le lanemask_lt lanemask_ge lanemask_gt clock clock_hi pm envreg globaltimer globaltimer_lo \
    globaltimer_hi reserved_smem_offset_begin reserved_smem_offset_end reserved_smem_offset_cap reserved_smem_offset \
    total_smem_size aggr_smem_size dynamic_smem_size current_graph_exec";

fn is_among(list: &str, name: &str) -> bool {
    list.split(' ').any(|known| known == name)
}

pub fn is_instruction(name: &str) -> bool {
    is_among(INSTRUCTIONS, name)
}

pub fn is_special_triple(name: &str) -> bool {
    is_among(TRIPLES, name)
}

pub fn is_special(name: &str) -> bool {
    let stem = name.trim_end_matches(|last: char| last.is_ascii_digit() || last == '_');
    is_among(SPECIALS, stem)
}

#[derive(Clone, Copy)]
pub enum Meaning {
    /// A register, or a vector of them, that no instruction has named yet. Compilers declare far more than they use.
    Unused {
        ty: Ty,
        length: Option<u32>,
    },
    Registers {
        first: RegisterId,
        length: Option<u32>,
    },
    Symbol(Symbol),
}

/// What lies between a pair of braces.
#[derive(Default)]
pub struct Scope<'a> {
    pub number: usize,
    /// See [`OwnVariable::after`](super::OwnVariable::after).
    pub last_local: Option<u32>,
    names: HashMap<&'a str, Meaning>,
    /// `%r<9>` is here as `%r` and 9.
    numbered: HashMap<&'a str, (u64, Meaning)>,
}

pub struct Scopes<'a> {
    open: Vec<Scope<'a>>,
    /// By number, for all that have been opened.
    parents: Vec<Option<usize>>,
}

impl<'a> Scopes<'a> {
    pub fn new() -> Self {
        Self {
            open: vec![Scope::default()],
            parents: vec![None],
        }
    }

    pub fn innermost(&mut self) -> &mut Scope<'a> {
        self.open.last_mut().expect("the outermost stays open")
    }

    pub fn open(&mut self) -> Result<()> {
        ensure!(
            self.open.len() < MAX_SCOPE_DEPTH,
            "braces are nested more than {MAX_SCOPE_DEPTH} deep"
        );
        let (parent, last_local) = (self.innermost().number, self.innermost().last_local);
        self.open.push(Scope {
            number: self.parents.len(),
            last_local,
            ..Scope::default()
        });
        self.parents.push(Some(parent));
        Ok(())
    }

    pub fn close(&mut self) -> Result<()> {
        ensure!(self.open.len() > 1, "a `}}` closes nothing");
        self.open.pop();
        Ok(())
    }

    pub fn outwards_from(&self, number: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(number), |&scope| self.parents[scope])
    }

    pub fn declare(&mut self, name: &'a str, count: Option<u64>, meaning: Meaning) -> Result<()> {
        let scope = self.innermost();
        let is_new = match count {
            None => scope.names.insert(name, meaning).is_none(),
            Some(count) => scope.numbered.insert(name, (count, meaning)).is_none(),
        };
        ensure!(is_new, "`{name:.200}` is declared twice");
        Ok(())
    }

    /// Finds a name in the open scopes. `number` gives a register its number if it has none yet.
    pub fn find(
        &mut self,
        name: &'a str,
        number: impl FnOnce(Ty, u32) -> RegisterId,
    ) -> Option<Meaning> {
        let digits = name.bytes().rev().take_while(u8::is_ascii_digit).count();
        let (scope, meaning) = self.open.iter_mut().rev().find_map(|scope| {
            let in_range = |digits: usize| {
                let (stem, index) = name.split_at(name.len() - digits);
                let &(count, meaning) = scope.numbered.get(stem)?;
                let index = index.parse::<u64>().ok().filter(|&index| index < count)?;
                Some(match meaning {
                    Meaning::Symbol(Symbol::Own(first)) => {
                        Meaning::Symbol(Symbol::Own(first + index as u32))
                    }
                    _ => meaning,
                })
            };
            let own = scope.names.get(name).copied();
            let meaning = own.or_else(|| (1..=digits.min(20)).rev().find_map(in_range))?;
            Some((scope, meaning))
        })?;
        let Meaning::Unused { ty, length } = meaning else {
            return Some(meaning);
        };
        let first = number(ty, length.unwrap_or(1));
        let meaning = Meaning::Registers { first, length };
        scope.names.insert(name, meaning);
        Some(meaning)
    }
}

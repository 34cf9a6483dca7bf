//! Which image of a loaded file the program runs, and where its variables are.

use super::hsa;
use super::peer::Peer;
use super::protocol::{Launch, Question, Span};
use crate::arch::Target;
use crate::image::{Binary, Image, Symbol};
use anyhow::{Result, bail};

/// The variables that are the program's own. The driver gives no address for one in shared memory.
pub fn variables(image: &Image, launch: &Launch, peer: &Peer) -> Result<Vec<(String, Span)>> {
    if let Some(dispatch) = launch.dispatch {
        return hsa::variables(image, dispatch.code);
    }
    let own = image.variables().filter(|it| !is_compilers_constant(it));
    let names = Vec::from_iter(own.map(|it| it.name.to_owned()));
    let spans: Vec<Option<Span>> = peer.ask(Question::Variables(names.clone()))?;
    let placed = names.into_iter().zip(spans);
    Ok(Vec::from_iter(
        placed.filter_map(|(name, span)| Some((name, span?))),
    ))
}

/// The texts and tables that NVIDIA's compilers add, and the dozens of empty objects in its C++ library's headers.
/// They never change, and in another build a name may mean another one.
fn is_compilers_constant(&Symbol { name, size, .. }: &Symbol) -> bool {
    let prefixes = ["__unnamed_", "$str", "_$_str", "__cudart_"];
    let namespaces = ["4cuda3std", "6thrust"];
    prefixes.iter().any(|prefix| name.starts_with(prefix))
        || size == 1 && namespaces.iter().any(|mangled| name.contains(mangled))
}

/// Of a file's images that have the kernel, the one that suits the device best.
pub fn in_use(binary: &Binary, launch: &Launch) -> Result<Image> {
    let target: Target = launch.target.parse().map_err(anyhow::Error::msg)?;
    let ranked =
        (binary.entries.iter()).filter_map(|entry| Some((entry.runs_on(&target).ok()?, entry)));
    let mut ranked = Vec::from_iter(ranked);
    ranked.sort_by_key(|&(rank, _)| std::cmp::Reverse(rank));
    for (_, entry) in ranked {
        let image = binary.load(entry)?;
        if image
            .kernels
            .iter()
            .any(|kernel| kernel.name == launch.symbol)
        {
            return Ok(image);
        }
    }
    match binary.entries.is_empty() {
        true => bail!("the kernel's image cannot be read: {}", binary.why_empty()),
        false => bail!(
            "the file that the program loaded has no cubin, PTX or hsaco of the kernel for {target}"
        ),
    }
}

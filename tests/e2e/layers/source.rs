//! What each file of a crate refers to, with re-exports followed and test-only code left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, ImplItem, Item, UseTree, Visibility};

/// The parts of a path. One from the crate's root has no `crate`.
type ItemPath = Vec<String>;

#[derive(Default)]
pub struct SourceTree {
    /// By module.
    files: BTreeMap<ItemPath, String>,
    /// Those in files of their own, and those inline.
    modules: BTreeSet<ItemPath>,
    test_modules: Vec<ItemPath>,
    items: BTreeSet<ItemPath>,
    /// What each `use` makes a name stand for, as written. The name of a glob is `*`.
    aliases: BTreeMap<ItemPath, Vec<ItemPath>>,
    /// Each path as written, after the module in which it is. `mod` and `pub use` refer to nothing.
    written: BTreeSet<(ItemPath, ItemPath)>,
}

fn join(path: &[String], name: impl ToString) -> ItemPath {
    [path, &[name.to_string()]].concat()
}

impl SourceTree {
    pub fn read(root: &Path) -> Self {
        let mut tree = Self::default();
        for entry in walkdir::WalkDir::new(root) {
            let path = entry.unwrap().into_path();
            let file = path.strip_prefix(root).unwrap().to_str().unwrap();
            let Some(stem) = file.strip_suffix(".rs").filter(|stem| *stem != "main") else { continue };
            let parts = stem.split('/').filter(|part| *part != "mod" && stem != "lib");
            let module: ItemPath = parts.map(str::to_owned).collect();
            tree.modules.extend((0..=module.len()).map(|length| module[..length].to_vec()));
            tree.files.insert(module.clone(), file.to_owned());
            let syntax = syn::parse_file(&std::fs::read_to_string(&path).unwrap()).expect(file);
            Collector { tree: &mut tree, module, self_type: None }.visit_file(&syntax);
        }
        tree
    }

    /// The file that defines `item`.
    pub fn file_of(&self, item: &[String]) -> &str {
        (0..=item.len())
            .rev()
            .find_map(|length| self.files.get(&item[..length]))
            .map_or("lib.rs", |file| file)
    }

    /// Each item of the crate that is referred to, after the file that does so.
    pub fn references(&self) -> impl Iterator<Item = (&str, ItemPath)> {
        let is_shipped = |module: &[String]| !self.test_modules.iter().any(|test| module.starts_with(test));
        self.written.iter().filter(move |(module, _)| is_shipped(module)).filter_map(|(module, path)| {
            let item = self.resolve(module, path, &[])?;
            // A lone word is a variable, though a module has its name.
            (path.len() > 1 || !self.modules.contains(&item)).then(|| (self.file_of(module), item))
        })
    }

    /// `following` holds the aliases that led here, so that none is followed for ever.
    fn resolve(&self, module: &[String], path: &[String], following: &[ItemPath]) -> Option<ItemPath> {
        let mut at = module.to_vec();
        for (index, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => at.clear(),
                "super" => _ = at.pop(),
                "self" => {}
                "*" => at.push(name.clone()),
                // A first name that is not found is another crate's. A later one is a member, or a macro made it.
                _ => {
                    let found = self.look_up(&at, name, index + 1 == path.len(), following);
                    at = found.or_else(|| (index > 0).then(|| join(&at, name)))?;
                }
            }
        }
        Some(at)
    }

    fn look_up(
        &self,
        module: &[String],
        name: &str,
        is_last: bool,
        following: &[ItemPath],
    ) -> Option<ItemPath> {
        let own = join(module, name);
        if following.contains(&own) {
            return None;
        }
        let following = [following, std::slice::from_ref(&own)].concat();
        let targets =
            |alias: &ItemPath| self.aliases.get(alias).into_iter().flatten().map(|path| (path, &following));
        // With `mod parse; pub use parse::parse;`, the end of a path means the function.
        let aliased = || {
            targets(&own).find_map(|(path, following)| match self.modules.contains(&join(module, &path[0])) {
                true => self.resolve(&join(module, &path[0]), &path[1..], following),
                false => self.resolve(module, path, following),
            })
        };
        if self.items.contains(&own) || (self.modules.contains(&own) && !is_last) {
            return Some(own);
        }
        aliased().or_else(|| self.modules.get(&own).cloned()).or_else(|| {
            targets(&join(module, "*")).find_map(|(path, following)| {
                self.look_up(&self.resolve(module, path, following)?, name, is_last, following)
            })
        })
    }
}

struct Collector<'t> {
    tree: &'t mut SourceTree,
    module: ItemPath,
    self_type: Option<ItemPath>,
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    let lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    let mut conditions = lists.filter(|list| list.path.is_ident("cfg")).map(|list| list.tokens.to_string());
    conditions.any(|condition| condition == "test" || condition.replace(' ', "").starts_with("all(test,"))
}

fn parts(path: &syn::Path) -> ItemPath {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}

impl Collector<'_> {
    fn refer(&mut self, mut path: ItemPath) {
        if let (Some("Self"), Some(self_type)) = (path.first().map(String::as_str), &self.self_type) {
            path.splice(..1, self_type.clone());
        }
        if !path.is_empty() {
            self.tree.written.insert((self.module.clone(), path));
        }
    }

    fn add_use(&mut self, prefix: &[String], tree: &UseTree, is_import: bool) {
        let (name, path) = match tree {
            UseTree::Path(step) => return self.add_use(&join(prefix, &step.ident), &step.tree, is_import),
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(prefix, tree, is_import));
            }
            UseTree::Name(end) if end.ident == "self" => (prefix.last().unwrap().clone(), prefix.to_vec()),
            UseTree::Name(end) => (end.ident.to_string(), join(prefix, &end.ident)),
            UseTree::Rename(end) => (end.rename.to_string(), join(prefix, &end.ident)),
            UseTree::Glob(_) => ("*".into(), prefix.to_vec()),
        };
        if is_import {
            self.refer(if name == "*" { join(&path, "*") } else { path.clone() });
        }
        self.tree.aliases.entry(join(&self.module, name)).or_default().push(path);
    }

    /// A macro's arguments have no syntax, so this takes each run of names with `::` between them.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut marks) = (Vec::new(), String::new());
        for token in tokens {
            match token {
                TokenTree::Punct(mark) => {
                    marks.push(mark.as_char());
                    continue;
                }
                TokenTree::Ident(name) if marks == "::" => path.push(name.to_string()),
                TokenTree::Ident(name) if marks != "." => {
                    self.refer(std::mem::replace(&mut path, vec![name.to_string()]))
                }
                TokenTree::Group(group) => self.add_tokens(group.stream()),
                _ => {}
            }
            marks.clear();
        }
        self.refer(path);
    }
}

impl<'a> Visit<'a> for Collector<'_> {
    fn visit_item(&mut self, item: &'a Item) {
        let (attributes, name) = match item {
            Item::Const(item) => (&item.attrs, Some(&item.ident)),
            Item::Enum(item) => (&item.attrs, Some(&item.ident)),
            Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
            Item::Static(item) => (&item.attrs, Some(&item.ident)),
            Item::Struct(item) => (&item.attrs, Some(&item.ident)),
            Item::Trait(item) => (&item.attrs, Some(&item.ident)),
            Item::Type(item) => (&item.attrs, Some(&item.ident)),
            Item::Impl(item) => (&item.attrs, None),
            Item::Macro(item) => (&item.attrs, None),
            Item::Use(item) => (&item.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if !is_test_only(attributes) {
            self.tree.items.extend(name.map(|name| join(&self.module, name)));
            visit::visit_item(self, item);
        }
    }

    fn visit_item_mod(&mut self, item: &'a syn::ItemMod) {
        self.module.push(item.ident.to_string());
        self.tree.modules.insert(self.module.clone());
        if is_test_only(&item.attrs) {
            self.tree.test_modules.push(self.module.clone());
        }
        visit::visit_item_mod(self, item);
        self.module.pop();
    }

    fn visit_item_impl(&mut self, item: &'a syn::ItemImpl) {
        let own = if let syn::Type::Path(own) = &*item.self_ty { Some(parts(&own.path)) } else { None };
        let outer = std::mem::replace(&mut self.self_type, own);
        visit::visit_item_impl(self, item);
        self.self_type = outer;
    }

    fn visit_impl_item(&mut self, item: &'a ImplItem) {
        if !matches!(item, ImplItem::Fn(function) if is_test_only(&function.attrs)) {
            visit::visit_impl_item(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &'a syn::ItemUse) {
        self.add_use(&[], &item.tree, matches!(item.vis, Visibility::Inherited));
    }

    fn visit_path(&mut self, path: &'a syn::Path) {
        self.refer(parts(path));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &'a syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }

    /// `pub(super)` imports nothing.
    fn visit_visibility(&mut self, _: &'a Visibility) {}
}

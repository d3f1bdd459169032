//! The `message!` macro of Panewise. This crate is internal.

use proc_macro::TokenStream;
use quote::quote;
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Result, Token, parse_quote};

/// Like `format!`, but it gives a `Message`, which knows the options that its template names.
///
/// `--size` is an option, and `` `--size 1m` `` one with a value. An argument that is a message keeps its
/// options. Any other is plain text, whatever it holds.
#[proc_macro]
pub fn message(input: TokenStream) -> TokenStream {
    let arguments = Punctuated::<Expr, Token![,]>::parse_terminated.parse(input);
    match arguments.and_then(|arguments| expand(arguments.into_iter().collect())) {
        Ok(message) => quote!(#message).into(),
        Err(error) => error.into_compile_error().into(),
    }
}

fn expand(mut arguments: Vec<Expr>) -> Result<Expr> {
    let Some(Expr::Lit(ExprLit { lit: Lit::Str(literal), .. })) = arguments.first().cloned() else {
        return Err(Error::new_spanned(quote!(#(#arguments)*), "a message begins with a string literal"));
    };
    let mut template = Template { literal, arguments: arguments.split_off(1).into_iter() };
    let message = template.message(&template.literal.value())?;
    match template.arguments.next() {
        Some(unused) => Err(Error::new_spanned(unused, "this argument is not used")),
        None => Ok(message),
    }
}

struct Template {
    literal: LitStr,
    /// Those that no `{}` has taken yet.
    arguments: std::vec::IntoIter<Expr>,
}

impl Template {
    fn message(&mut self, mut rest: &str) -> Result<Expr> {
        let mut parts: Vec<Expr> = vec![];
        let mut text = String::new();
        while let Some(first) = rest.chars().next() {
            if let Some(after) = rest.strip_prefix("{{").or(rest.strip_prefix("}}")) {
                text.push(first);
                rest = after;
            } else if let Some((part, after)) = self.leading_part(rest)? {
                parts.extend([parse_quote!(#text.into()), part]);
                text.clear();
                rest = after;
            } else {
                text.push(first);
                rest = &rest[first.len_utf8()..];
            }
        }
        Ok(
            parse_quote!(::panewise_core::host::Message::from_iter::<[::panewise_core::host::Message; _]>([#(#parts,)* #text.into()])),
        )
    }

    /// The option or the argument that `text` begins with, if any, and what follows that.
    fn leading_part<'a>(&mut self, text: &'a str) -> Result<Option<(Expr, &'a str)>> {
        if let Some(inside) = text.strip_prefix("`--") {
            let (inside, after) = self.split(inside, '`')?;
            let (name, value) = self.split(inside, ' ')?;
            let option = option(name);
            let value = self.message(value)?;
            return Ok(Some((parse_quote!(#option.with_value(&#value)), after)));
        }
        if let Some(rest) = text.strip_prefix("--").filter(|rest| rest.starts_with(char::is_lowercase)) {
            let (name, after) = rest.split_at(rest.find(|c: char| !c.is_lowercase() && c != '-').unwrap_or(rest.len()));
            return Ok(Some((option(name), after)));
        }
        let Some(inside) = text.strip_prefix('{') else { return Ok(None) };
        let (inside, after) = self.split(inside, '}')?;
        Ok(Some((self.argument(inside)?, after)))
    }

    /// `placeholder` is what stands between the braces.
    fn argument(&mut self, placeholder: &str) -> Result<Expr> {
        let (name, style) = placeholder.split_once(':').unwrap_or((placeholder, ""));
        let value = if name.is_empty() {
            self.arguments.next().ok_or_else(|| Error::new(self.literal.span(), "an argument is missing"))?
        } else {
            let name = Ident::new(name, self.literal.span());
            parse_quote!(#name)
        };
        if !style.is_empty() {
            let format = format!("{{:{style}}}");
            return Ok(parse_quote!(format!(#format, #value).into()));
        }
        Ok(parse_quote!({
            #[allow(unused_imports)]
            use ::panewise_core::internal::PlainArgument as _;
            ::panewise_core::internal::Argument(&(#value)).message()
        }))
    }

    fn split<'a>(&self, text: &'a str, at: char) -> Result<(&'a str, &'a str)> {
        text.split_once(at).ok_or_else(|| Error::new(self.literal.span(), format!("{at:?} is missing in {text:?}")))
    }
}

fn option(flag: &str) -> Expr {
    let name = flag.replace('-', "_");
    parse_quote!(::panewise_core::host::Message::option(#name))
}

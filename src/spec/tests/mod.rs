mod mistakes;
mod reference;

"""Everything that touches cwltool: documents, inputs, expressions and command lines."""

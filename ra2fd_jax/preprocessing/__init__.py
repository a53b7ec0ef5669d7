"""From turns to token batches: tokenizers, prompt formats, prefix trees and sequence packing."""

"""Re-exports `declare_shader` at the path that generated code names."""

from ..api.shaders import declare_shader as declare_shader

"""The path at which a shader's generated module finds `declare_shader`."""

from ..api.shaders import declare_shader as declare_shader

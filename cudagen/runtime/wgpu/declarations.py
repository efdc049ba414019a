"""What a shader's generated module imports."""

from ..api.shaders import declare_shader as declare_shader

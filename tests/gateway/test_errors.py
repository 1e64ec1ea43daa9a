import pytest

from triton_stencil.gateway.errors import ApiError


@pytest.mark.parametrize(
    ("code", "message", "expected"),
    [
        ("INVALID_ARG", "This model's maximum context length is 8", "context_length_exceeded"),
        ("INVALID_ARG", "longer than the maximum model length of 8", "context_length_exceeded"),
        ("INVALID_ARG", "top_p: is too large", "invalid_arg"),
        ("NOT_FOUND", "model: there is no such model", "model_not_found"),
        ("NOT_FOUND", "GET /v2 is not supported", "not_found"),
    ],
)
def test_codes_that_clients_act_on(code, message, expected):
    assert ApiError(code, message).body()["error"]["code"] == expected

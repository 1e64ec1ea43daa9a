import json
from collections.abc import Callable

import jsonschema_rs

from triton_stencil.errors import InvalidRequest, Violation


def schema_checker(source: str) -> Callable[[str], None]:
    try:
        validator = jsonschema_rs.validator_for(
            json.loads(source), offline=True, validate_formats=True
        )
    except ValueError as error:
        raise InvalidRequest(str(error).splitlines()[0]) from None

    def check(text: str) -> None:
        try:
            validator.validate(json.loads(text))
        except ValueError as error:
            raise Violation(str(error).splitlines()[0]) from None

    return check

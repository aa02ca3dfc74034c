"""What the parts of a GpuValidation's spec are made of."""

from datetime import timedelta
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict
from pydantic.alias_generators import to_camel

from gpuvet.model import durations

_LONGEST_SECONDS = 720 * 3600  # the CRD has each field's own limit

Duration = Annotated[timedelta, BeforeValidator(lambda text: durations.seconds(text, _LONGEST_SECONDS))]


class Model(BaseModel):
    # Unknown fields are ignored, since CRDs are upgraded before the operator.
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)

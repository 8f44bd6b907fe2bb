"""The typed reply of the `structured` workload, apart so that only it pays for pydantic."""

from pydantic import BaseModel


class Boat(BaseModel):
    name: str
    masts: int
    crew: list[str]

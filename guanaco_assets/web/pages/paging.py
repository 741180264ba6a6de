"""What the pages with long lists share."""

from typing import Annotated

from fastapi import Query

ROWS_A_PAGE = 50
PageNumber = Annotated[int, Query(ge=1, le=10**6)]

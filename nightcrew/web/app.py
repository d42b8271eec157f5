"""The application: the guard, then the routes."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from nightcrew.core.errors import BadInput
from nightcrew.web.auth import Guard
from nightcrew.web.rendering import STATIC, refusal
from nightcrew.web.routes import commands, overview, runs
from nightcrew.web.session import PageSession


def create_app(guard: Guard) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.session = PageSession(guard.home)
    app.middleware("http")(guard)
    for error in (HTTPException, RequestValidationError, BadInput):
        app.add_exception_handler(error, _refuse)
    for routes in (overview, runs, commands):
        app.include_router(routes.router)
    app.mount("/static", StaticFiles(directory=STATIC))
    return app


def _refuse(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException(status_code=304):
            return Response(status_code=304)
        case HTTPException(detail="Not Found"):
            return refusal(request, 404, "There is no such page.")
        case HTTPException():
            return refusal(request, error.status_code, error.detail)
        case RequestValidationError():
            faults = (f"`{fault['loc'][-1]}`: {fault['msg']}." for fault in error.errors())
            return refusal(request, 400, " ".join(faults))
        case _:
            return refusal(request, 404 if request.method == "GET" else 400, str(error))

"""The FastAPI application: the auth middleware, the routes and the error pages."""

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from nightcrew.core.errors import BadInput
from nightcrew.web.auth import Auth
from nightcrew.web.rendering import STATIC, error_response
from nightcrew.web.routes import commands, overview, runs
from nightcrew.web.session import PageSession


def create_app(auth: Auth) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.session = PageSession(auth.home)
    app.middleware("http")(auth)
    for error in (HTTPException, RequestValidationError, BadInput):
        app.add_exception_handler(error, _handle_error)
    for routes in (overview, runs, commands):
        app.include_router(routes.router)
    app.mount("/static", StaticFiles(directory=STATIC))
    return app


def _handle_error(request: Request, error: Exception) -> Response:
    match error:
        case HTTPException(status_code=304):
            return Response(status_code=304)
        case HTTPException(detail="Not Found"):
            return error_response(request, 404, "There is no such page.")
        case HTTPException():
            return error_response(request, error.status_code, error.detail)
        case RequestValidationError():
            faults = (f"`{fault['loc'][-1]}`: {fault['msg']}." for fault in error.errors())
            return error_response(request, 400, " ".join(faults))
        case _:
            return error_response(request, 404 if request.method == "GET" else 400, str(error))

"""APIs on SQLAlchemy, each with the one line of set-up. DATABASE_PORT is that of Postgres."""

import asyncio
import os

import flask
import tagcache
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from sqlalchemy import ForeignKey, create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

ADDRESS = f"app@127.0.0.1:{os.environ['DATABASE_PORT']}/shop"
engine = create_engine(f"postgresql+psycopg://{ADDRESS}", pool_size=2, max_overflow=0)
async_engine = create_async_engine(f"postgresql+asyncpg://{ADDRESS}?ssl=disable", pool_size=2, max_overflow=0)


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)


class Author(Base):
    __tablename__ = "authors"
    name: Mapped[str]


class Book(Base):
    __tablename__ = "books"
    title: Mapped[str]
    author_id: Mapped[int] = mapped_column(ForeignKey("authors.id"))
    author: Mapped[Author] = relationship()


def show_in(session, id):
    book = session.get(Book, id)
    return {"title": book.title, "author": book.author.name}


def retitle_in(session, id, title):
    session.get(Book, id).title = title
    session.commit()
    return {}


def show(id: int):
    with Session(engine) as session:
        return show_in(session, id)


def retitle(id: int, body: dict):
    with Session(engine) as session:
        return retitle_in(session, id, body["title"])


async def show_async(id: int):
    async with AsyncSession(async_engine) as session:
        return await session.run_sync(show_in, id)


async def retitle_async(id: int, body: dict):
    async with AsyncSession(async_engine) as session:
        return await session.run_sync(retitle_in, id, body["title"])


async def pass_on(request, call_next):
    """Starlette runs the rest in another task, and sends its body as a stream."""
    return await call_next(request)


async def silence():
    yield await asyncio.Future()


def fast_api(read, write):
    app = FastAPI()
    app.get("/books/{id}")(read)
    app.post("/edit/{id}", status_code=204)(write)
    app.get("/silent")(lambda: StreamingResponse(silence()))
    app.middleware("http")(pass_on)
    app.add_middleware(tagcache.ASGI)
    return app


in_threads = fast_api(show, retitle)
in_tasks = fast_api(show_async, retitle_async)

wsgi = flask.Flask(__name__)
wsgi.get("/books/<int:id>")(show)
wsgi.post("/edit/<int:id>")(lambda id: (retitle(id, flask.request.json), 204))
wsgi.wsgi_app = tagcache.WSGI(wsgi.wsgi_app)

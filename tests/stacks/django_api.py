"""A Django API in one file, with the one line of set-up. DATABASE_PORT is that of Postgres."""

import json
import os
import secrets
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Thread

import django
import tagcache
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.db import connection, models
from django.http import JsonResponse, StreamingHttpResponse
from django.urls import path

database = {"ENGINE": "django.db.backends.postgresql", "NAME": "shop", "USER": "app", "HOST": "127.0.0.1"}
database |= {"PORT": os.environ["DATABASE_PORT"], "OPTIONS": {"pool": {"min_size": 2, "max_size": 2}}}
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], DATABASES={"default": database})
django.setup()
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume")
workers = ThreadPoolExecutor(2)


class Author(models.Model):
    name = models.TextField()

    class Meta:
        app_label, db_table = "shop", "authors"


class Book(models.Model):
    author = models.ForeignKey(Author, models.CASCADE)
    title = models.TextField()

    class Meta:
        app_label, db_table = "shop", "books"


def show(_request, id):
    book = Book.objects.get(id=id)
    return JsonResponse({"title": book.title, "author": book.author.name})


def retitle(request, id):
    Book.objects.filter(id=id).update(title=json.loads(request.body)["title"])
    return JsonResponse({})


def in_threads(_request):
    found = {}

    def find(key, model):
        found[key] = str(model.objects.values_list().get(id=1))
        connection.close()

    thread = Thread(target=find, args=("book", Book))
    thread.start()
    thread.join()
    workers.submit(find, "author", Author).result()
    return JsonResponse(found)


def random(_request, count, length):
    for _ in range(count):
        list(Book.objects.filter(id=1).exclude(title=secrets.token_hex(length // 2)))
    return JsonResponse({})


urlpatterns = [
    path("books/<int:id>", show),
    path("edit/<int:id>", retitle),
    path("thread", in_threads),
    path("random/<int:count>/<int:length>", random),
    path("headers", lambda request: JsonResponse([list(request.headers), list(request.META)], safe=False)),
    path("stream", lambda _: StreamingHttpResponse(Book.objects.get(id=id).title for id in (1, 2))),
]
wsgi = tagcache.WSGI(get_wsgi_application())
asgi = tagcache.ASGI(get_asgi_application())

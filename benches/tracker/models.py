"""A project is seen by its team, or by everyone."""

from django.contrib.auth.models import User
from django.db import models


class Team(models.Model):
    members = models.ManyToManyField(User)


class Project(models.Model):
    team = models.ForeignKey(Team, models.CASCADE)
    name = models.TextField()
    description = models.TextField()
    is_public = models.BooleanField()


class Task(models.Model):
    project = models.ForeignKey(Project, models.CASCADE)
    author = models.ForeignKey(User, models.CASCADE)
    title = models.TextField()
    body = models.TextField()
    status = models.TextField(default="open")
    updated_at = models.DateTimeField(auto_now=True)


class Comment(models.Model):
    task = models.ForeignKey(Task, models.CASCADE, related_name="comments")
    author = models.ForeignKey(User, models.CASCADE)
    body = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)

"""Rare events on the Django API. `user1` is in the team of projects 2 and 4, and only 2 is public."""

from .client import Request
from .django import ADMIN, Django
from .events import Script, Statement
from .workload import ANONYMOUS, ITEMS_PER_PROJECT, PASSWORD, PROJECTS

PUBLIC, PRIVATE = 2 * ITEMS_PER_PROJECT, 4 * ITEMS_PER_PROJECT
"""The newest task of each project."""
NEXT = len(PROJECTS) * ITEMS_PER_PROJECT + 1

# Python reads `0_2` as 2. Django strips a filter's spaces, and takes the last of its values.
FILTERS = [
    "",
    "page=2",
    "page=last",
    "format=json",
    "status=done",
    "status=blocked",
    "status=%20done",
    "search=zebra",
    "project=2",
    "project=4",
    "project=7",
    "project=02",
    "project=0_2",
    "project=4&project=2",
    "project=2&page=5",
    "project=2&status=done",
    "project=2&status=",
    "project=2&status=&status=done",
    "project=2&status=%20done",
    "project=2&status=in+review",
    "project=0_2&status=done",
    "project=2&search=zebra",
    "project=0_2&search=zebra",
]
URLS = [
    "/me/",
    "/projects/",
    *(f"/projects/{project}/" for project in (2, "0_2", 4, 7)),
    *(f"/tasks/?{each}" for each in FILTERS),
    *(
        f"/tasks/{task}/{rest}"
        for task in (PUBLIC, f"0{PUBLIC}", f"0_{PUBLIC}", PRIVATE, NEXT)
        for rest in ("", "comments/")
    ),
]


def script(api: Django) -> Script:
    def write(method: str, url: str, body: object = None) -> Request:
        return api.request("user3", url, method, body)

    task = f"/tasks/{PUBLIC}/"
    events: dict[str, Request | Statement] = {
        "starting a task": write("PATCH", task, {"status": "started"}),
        "finishing a task": write("PATCH", task, {"status": "done"}),
        "using a new status": write("PATCH", task, {"status": "blocked"}),
        "using a status of two words": write("PATCH", task, {"status": "in review"}),
        "finishing an unseen task": f"UPDATE tracker_task SET status = 'done' WHERE id < {PUBLIC - 30};",
        "retitling a task": f"UPDATE tracker_task SET title = 'A zebra' WHERE id = {PUBLIC};",
        "creating a task": write("POST", "/tasks/", {"project": 2, "title": "A zebra", "body": "New"}),
        "commenting": write("POST", f"{task}comments/", {"body": "A comment"}),
        "renaming an author": "UPDATE auth_user SET first_name = 'Three' WHERE username = 'user3';",
        "changing a task's author": f"UPDATE tracker_task SET author_id = 2 WHERE id = {PUBLIC};",
        "moving comments": f"UPDATE tracker_comment SET task_id = {PRIVATE} WHERE task_id = {PUBLIC};",
        "moving a task out of sight": write("PATCH", task, {"project": 4}),
        "deleting a task": write("DELETE", f"/tasks/{NEXT}/"),
        "renaming a project": "UPDATE tracker_project SET name = 'renamed' WHERE id = 2;",
        "creating a project": "INSERT INTO tracker_project (id, team_id, name, description, is_public) "
        "VALUES (7, 1, 'project7', '', true);",
        "making a project private": "UPDATE tracker_project SET is_public = false WHERE id = 2;",
        "transferring a project": "UPDATE tracker_project SET team_id = 2 WHERE id = 4;",
        "joining a team": "INSERT INTO tracker_team_members (team_id, user_id) VALUES (2, 1);",
        "leaving a team": api.request(ADMIN, "/teams/1/members/1/", "DELETE"),
        "logging in again": api.request(
            ANONYMOUS, "/login/", "POST", {"username": "user1", "password": PASSWORD}
        ),
        "emptying a table": "TRUNCATE tracker_comment;",
        "deactivating a user": "UPDATE auth_user SET is_active = false WHERE username = 'user2';",
        "logging out": api.request("user1", "/logout/", "POST"),
    }
    return Script(
        [api.request(caller, url) for caller in ("user1", "user2", ANONYMOUS) for url in URLS], events
    )

"""Rare events on Gitea. `user1` and `user3` are in the team that has both repositories; `user2` is not."""

from base64 import b64encode

from .client import Request, call
from .events import Script, Statement
from .gitea import ADMIN, Gitea, basic
from .workload import ANONYMOUS

PUBLIC, PRIVATE, FORK = "/repos/acme/project2", "/repos/acme/project4", "/repos/labs/07-fork.json"
ISSUES = f"{PUBLIC}/issues"
LONG_AGO, LATER = 1_500_000_000, "2020-01-01T00:00:00Z"
COMMENT = 9000
RECOUNT = (
    "UPDATE issue SET num_comments = (SELECT count(*) FROM comment WHERE issue_id = issue.id AND type = 0);"
)
"""The settings rely on this count to learn that an issue has gained a comment."""

ACCESS_URLS = [
    "/user",
    "/orgs/acme",
    "/orgs/acme/repos",
    PUBLIC,
    f"{ISSUES}/40",
    PRIVATE,
    f"{PRIVATE}/labels",
    f"{PRIVATE}/issues?limit=2",
    f"{PRIVATE}/issues/1",
    f"{PRIVATE}/issues/1/comments",
]
FILTERS = [
    "state=open",
    "state=closed",
    "state=all&page=2",
    "type=pulls",
    "labels=bug",
    "labels=bug,feature",
    "labels=urgent",
    "q=zebra",
    "milestones=v1",
    "milestones=v2",
    "created_by=user2",
    "assigned_by=user1",
    "mentioned_by=user2",
    f"since={LATER}",
    f"before={LATER}",
]
CONTENT_URLS = [
    "/repos/issues/search?limit=2",
    "/repos/issues/search?q=zebra",
    "/repos/search?limit=2&sort=updated",
    "/orgs/acme/repos?limit=1&page=2",
    "/orgs/labs/repos",
    "/repos/acme/renamed",
    FORK,
    f"{FORK}/issues/1/comments",
    f"{PUBLIC}/labels",
    f"{PUBLIC}/labels?sort=mostissues",
    *(f"{ISSUES}?{each}&limit=3" for each in FILTERS),
    f"{ISSUES}/comments?limit=2&since={LATER}",
    f"{ISSUES}/pinned",
    f"{ISSUES}/39",
    f"{ISSUES}/040",
    f"{ISSUES}/41",
    f"{ISSUES}/99",
    f"{ISSUES}/39/comments",
    f"{ISSUES}/40/comments",
    f"{ISSUES}/40/comments?since={LATER}",
    "/repos/ACME/Project2/issues/40/comments",
]


def script(api: Gitea) -> Script:
    _prepare(api)
    reads = [api.request("user1", url) for url in ACCESS_URLS + CONTENT_URLS]
    reads += [api.request(caller, url) for caller in ("user2", ANONYMOUS) for url in ACCESS_URLS]
    reads += [Request("user3 by password", basic("user3"), f"/api/v1{url}") for url in ("/user", PRIVATE)]
    return Script(reads, _issue_events(api) | _repository_events(api) | _access_events(api))


def _issue(number: int) -> str:
    return f'(SELECT id FROM issue WHERE repo_id = 2 AND "index" = {number})'


def _user(name: str) -> str:
    return f"""(SELECT id FROM "user" WHERE name = '{name}')"""


def _file(text: str, **rest: str) -> dict[str, str]:
    return {"content": b64encode(text.encode()).decode(), **rest}


def _prepare(api: Gitea) -> None:
    writes: list[tuple[str, str, object]] = [
        (f"{PUBLIC}/contents/README.md", "POST", _file("Read me")),
        (f"{PUBLIC}/contents/NEWS.md", "POST", _file("News", new_branch="news")),
        ("/orgs", "POST", {"username": "labs"}),
        (f"{PUBLIC}/forks", "POST", {"organization": "labs", "name": FORK.rpartition("/")[2]}),
        (FORK, "PATCH", {"has_issues": True}),
        (f"{FORK}/issues", "POST", {"title": "In the fork"}),
        (f"{PUBLIC}/milestones", "POST", {"title": "v1"}),
        (f"{PUBLIC}/milestones", "POST", {"title": "v2"}),
        (f"{ISSUES}/39", "PATCH", {"state": "open", "milestone": 1}),
        (f"{ISSUES}/40", "PATCH", {"state": "open"}),
        (f"{ISSUES}/40/comments", "POST", {"body": "An old comment"}),
    ]
    for write in writes:
        call(api.port, api.request(ADMIN, *write))
    api.postgres.execute(
        f"UPDATE comment SET id = {COMMENT} WHERE content = 'An old comment';"
        f"UPDATE comment SET updated_unix = {LONG_AGO}; UPDATE issue SET updated_unix = {LONG_AGO};"
    )


def _issue_events(api: Gitea) -> dict[str, Request | Statement]:
    def write(method: str, url: str, body: object = None) -> Request:
        return api.request(ADMIN, url, method, body)

    comment = f"{ISSUES}/comments/{COMMENT}"
    return {
        "editing an old comment": write("PATCH", comment, {"body": "A zebra"}),
        "commenting": write("POST", f"{ISSUES}/40/comments", {"body": "Ask @user2"}),
        "commenting in an oddly named repository": write("POST", f"{FORK}/issues/1/comments", {"body": "Hi"}),
        "moving a comment": f"UPDATE comment SET issue_id = {_issue(39)} WHERE id = {COMMENT};" + RECOUNT,
        "deleting a comment": write("DELETE", comment),
        "importing a comment": "INSERT INTO comment (type, poster_id, issue_id, content, created_unix) "
        f"VALUES (0, 1, {_issue(39)}, 'Imported', {LONG_AGO});" + RECOUNT,
        "retitling an issue": write("PATCH", f"{ISSUES}/40", {"title": "A zebra"}),
        "mentioning someone": "INSERT INTO issue_user (uid, issue_id, is_mentioned) "
        f"VALUES ({_user('user2')}, {_issue(39)}, true);",
        "assigning an issue": write("PATCH", f"{ISSUES}/39", {"assignees": ["user1"]}),
        "changing an author": f"UPDATE issue SET poster_id = {_user('user2')} WHERE id = {_issue(3)};",
        "renumbering an issue": f'UPDATE issue SET "index" = 99 WHERE id = {_issue(4)};',
        "renumbering it again": f'UPDATE issue SET "index" = 4 WHERE id = {_issue(99)};',
        "giving an issue two labels": write("PUT", f"{ISSUES}/39/labels", {"labels": ["bug", "feature"]}),
        "creating a label": write("POST", f"{PUBLIC}/labels", {"name": "urgent", "color": "#ff0000"}),
        "using the new label": write("POST", f"{ISSUES}/40/labels", {"labels": ["urgent"]}),
        "recounting a label": "UPDATE label SET num_issues = 99 WHERE name = 'urgent';",
        "renaming an empty milestone": write("PATCH", f"{PUBLIC}/milestones/2", {"title": "v3"}),
        "adding to a milestone": write("PATCH", f"{ISSUES}/5", {"milestone": 1}),
        "pinning an issue": write("POST", f"{ISSUES}/40/pin"),
        "attaching a log": "INSERT INTO attachment (uuid, repo_id, issue_id, comment_id, name, created_unix) "
        f"VALUES (gen_random_uuid(), 2, {_issue(40)}, 0, 'log.txt', {LONG_AGO});",
        "counting a download": "UPDATE attachment SET download_count = download_count + 1;",
        "opening a pull request": write(
            "POST", f"{PUBLIC}/pulls", {"title": "News", "head": "news", "base": "main"}
        ),
        "closing an issue": write("PATCH", f"{ISSUES}/40", {"state": "closed"}),
        "deleting an issue": write("DELETE", f"{ISSUES}/39"),
    }


def _repository_events(api: Gitea) -> dict[str, Request | Statement]:
    def write(method: str, url: str, body: object = None) -> Request:
        return api.request(ADMIN, url, method, body)

    return {
        "describing a fork's parent": write("PATCH", PUBLIC, {"description": "The parent"}),
        "adding a topic": write("PUT", f"{PUBLIC}/topics/caching"),
        "publishing a release": write("POST", f"{PUBLIC}/releases", {"tag_name": "v1"}),
        "detecting a language": "INSERT INTO language_stat (repo_id, is_primary, language, size) "
        "VALUES (2, true, 'Rust', 1);",
        "detecting a licence": "INSERT INTO repo_license (repo_id, license) VALUES (2, 'MIT');",
        "archiving a repository": write("PATCH", FORK, {"archived": True}),
        "turning issues off": write("PATCH", FORK, {"has_issues": False}),
        "renaming a repository": write("PATCH", PRIVATE, {"name": "renamed"}),
        "dropping the old name's redirect": "DELETE FROM repo_redirect;",
        "renaming it back": write("PATCH", "/repos/acme/renamed", {"name": "project4"}),
    }


def _access_events(api: Gitea) -> dict[str, Request | Statement]:
    def write(method: str, url: str, body: object = None) -> Request:
        return api.request(ADMIN, url, method, body)

    return {
        "turning two-factor on": f"INSERT INTO two_factor (uid, secret) VALUES ({_user('user3')}, '');",
        "turning two-factor off": "DELETE FROM two_factor;",
        "adding a security key": "INSERT INTO webauthn_credential (user_id, name, lower_name) "
        f"VALUES ({_user('user3')}, 'key', 'key');",
        "adding a collaborator": write("PUT", f"{PRIVATE}/collaborators/user2", {"permission": "read"}),
        "removing a collaborator": write("DELETE", f"{PRIVATE}/collaborators/user2"),
        "making a repository private": write("PATCH", PUBLIC, {"private": True}),
        "taking a repository from a team": "DELETE FROM team_repo WHERE repo_id = 2;",
        "hiding the organisation": write("PATCH", "/orgs/acme", {"visibility": "private"}),
        "leaving the organisation": f"DELETE FROM org_user WHERE uid = {_user('user2')};",
        "renaming a user": write("POST", "/admin/users/user5/rename", {"new_username": "five"}),
        "transferring a repository": write("POST", f"{PRIVATE}/transfer", {"new_owner": "labs"}),
        "barring a user": f'UPDATE "user" SET prohibit_login = true WHERE id = {_user("user2")};',
        "narrowing a token": f"UPDATE access_token SET scope = 'read:user' WHERE uid = {_user('user1')};",
    }

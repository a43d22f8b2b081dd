"""The serializers, views and URLs."""

from django.contrib.auth.models import User
from django.db.models import Q, QuerySet
from django.urls import include, path
from django_filters.rest_framework import DjangoFilterBackend
from rest_framework import decorators, filters, permissions, routers, serializers, views, viewsets
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework_simplejwt.views import TokenObtainSlidingView

from .models import Comment, Project, Task, Team


class UserSerializer(serializers.ModelSerializer):
    class Meta:
        model = User
        fields = ["id", "username", "first_name"]


class ProjectSerializer(serializers.ModelSerializer):
    class Meta:
        model = Project
        fields = "__all__"


class TaskSerializer(serializers.ModelSerializer):
    author = UserSerializer(read_only=True)

    class Meta:
        model = Task
        fields = "__all__"


class CommentSerializer(serializers.ModelSerializer):
    author = UserSerializer(read_only=True)

    class Meta:
        model = Comment
        exclude = ["task"]


def visible_projects(request: Request) -> QuerySet:
    teams = Team.objects.filter(members=request.user.id or 0)
    return Project.objects.filter(Q(is_public=True) | Q(team__in=teams)).order_by("id")


class Projects(viewsets.ReadOnlyModelViewSet):
    serializer_class = ProjectSerializer

    def get_queryset(self) -> QuerySet:
        return visible_projects(self.request)


class Tasks(viewsets.ModelViewSet):
    serializer_class = TaskSerializer
    filter_backends = [DjangoFilterBackend, filters.SearchFilter]
    filterset_fields = ["project", "status"]
    search_fields = ["title"]

    def get_queryset(self) -> QuerySet:
        tasks = Task.objects.filter(project__in=visible_projects(self.request))
        return tasks.select_related("author").order_by("-id")

    def perform_create(self, serializer: TaskSerializer) -> None:
        serializer.save(author=self.request.user)

    @decorators.action(detail=True, methods=["get", "post"])
    def comments(self, request: Request, pk: str) -> Response:
        task = self.get_object()
        if request.method != "POST":
            comments = task.comments.select_related("author").order_by("id")
            return Response(CommentSerializer(comments, many=True).data)
        comment = CommentSerializer(data=request.data)
        comment.is_valid(raise_exception=True)
        comment.save(task=task, author=request.user)
        return Response(comment.data, 201)


class Me(views.APIView):
    permission_classes = [permissions.IsAuthenticated]

    def get(self, request: Request) -> Response:
        return Response(UserSerializer(request.user).data)


class LogOut(views.APIView):
    def post(self, request: Request) -> Response:
        request.auth.blacklist()
        return Response(status=204)


class Member(views.APIView):
    permission_classes = [permissions.IsAdminUser]

    def delete(self, request: Request, team: int, user: int) -> Response:
        Team.objects.get(pk=team).members.remove(user)
        return Response(status=204)


router = routers.SimpleRouter()
router.register("projects", Projects, "project")
router.register("tasks", Tasks, "task")
urlpatterns = [
    path("api/", include(router.urls)),
    path("api/me/", Me.as_view()),
    path("api/login/", TokenObtainSlidingView.as_view()),
    path("api/logout/", LogOut.as_view()),
    path("api/teams/<int:team>/members/<int:user>/", Member.as_view()),
]

class WikiError(Exception):
    code: int


class NotFound(WikiError):
    code = 1


class BadInput(WikiError):
    code = 2


class Denied(WikiError):
    code = 3


class Conflict(WikiError):
    code = 4

import urllib.error
import urllib.request


def call(company, path, token=None, body=None):
    """The status and the text of the answer of its API. With a body, it is a POST."""
    headers = {"Authorization": f"Bearer {company.home.token() if token is None else token}"}
    request = urllib.request.Request(company.api + path, body, headers | {"Content-Type": "application/json"})
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.read().decode()

import json
from urllib.parse import urlencode

from tests.support.cluster import http_get


def by_pod(prometheus, query, **parameters):
    answer = http_get(f"{prometheus}/api/v1/query?{urlencode({'query': query, **parameters})}")
    results = json.loads(answer)["data"]["result"]
    return {each["metric"].get("pod"): float(each["value"][1]) for each in results}

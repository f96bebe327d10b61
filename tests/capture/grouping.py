from joulie.capture.workloads import PodGrouper


def group_pods(pods, related=None):
    grouper = PodGrouper(related)
    for pod in pods:
        grouper.add(pod)
    return grouper.workloads()

{{ include "joulie.priorityQuota" (dict "root" . "component" "critical-pods") }}

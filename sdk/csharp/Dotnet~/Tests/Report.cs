using System;
using System.Collections;
using System.Linq;

namespace Tidings.Tests
{
    static class Report
    {
        /// <summary>An object's public properties in camel case, in the form that Json writes.</summary>
        public static object Of(object value)
        {
            if (value == null || value is string || value is ValueType) return value;
            var map = value as IDictionary;
            if (map != null) return map.Keys.Cast<string>().ToDictionary(key => key, key => Of(map[key]));
            if (value is IEnumerable) return ((IEnumerable)value).Cast<object>().Select(Of).ToList();
            return value.GetType().GetProperties().ToDictionary(
                property => char.ToLowerInvariant(property.Name[0]) + property.Name.Remove(0, 1),
                property => Of(property.GetValue(value)));
        }
    }
}

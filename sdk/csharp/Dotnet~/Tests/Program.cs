using System;
using System.Globalization;
using System.Linq;
using System.Reflection;

namespace Tidings.Tests
{
    /// <summary>Runs the unit tests or, given the argument "puppet", serves the scenarios.</summary>
    static class Program
    {
        static int Main(string[] arguments)
        {
            // A player's language must not reach the wire.
            var odd = (CultureInfo)CultureInfo.InvariantCulture.Clone();
            odd.NumberFormat.NumberDecimalSeparator = ",";
            odd.NumberFormat.NegativeSign = "\u2212";
            CultureInfo.DefaultThreadCurrentCulture = CultureInfo.CurrentCulture = odd;
            if (arguments.Length != 1 || arguments[0] != "puppet") return RunTests();
            using (var puppet = new Puppet()) return puppet.Run();
        }

        static int RunTests()
        {
            int failures = 0;
            Type[] suites = { typeof(UnitTests), typeof(ResumeTests) };
            foreach (MethodInfo test in suites.SelectMany(suite => suite.GetMethods(BindingFlags.Public | BindingFlags.Static)))
            {
                try
                {
                    test.Invoke(null, null);
                    Console.WriteLine("ok      " + test.Name);
                }
                catch (TargetInvocationException failure)
                {
                    Console.WriteLine("FAILED  " + test.Name + ": " + failure.InnerException);
                    failures++;
                }
            }
            return Math.Min(failures, 1);
        }
    }
}
